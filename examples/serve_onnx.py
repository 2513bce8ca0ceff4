"""Answer with a model that `extrabert export` wrote. It needs only: pip install numpy onnxruntime "tokenizers<1"."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Regex, Tokenizer, pre_tokenizers

MASKS = ("[MASK]", "<mask>")
WORDS = pre_tokenizers.Sequence(
    [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(r"[\p{Han}\p{Hiragana}\p{Katakana}]"), "isolated")]
)


class Server:
    def __init__(self, folder: Path) -> None:
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.tokenizer = Tokenizer.from_file(str(folder / "onnx_tokenizer.json"))
        self.tasks = json.loads((folder / "onnx_tasks.json").read_text(encoding="utf-8"))

    def predict(self, name: str, inputs: list) -> list:
        """`inputs` are strings, or pairs of strings for a task of pairs."""
        if name not in self.tasks:
            raise ValueError(f"Unknown task {name!r}. Choose one of {list(self.tasks)}.")
        task = self.tasks[name]
        inputs = [tuple(each) if isinstance(each, list) else each for each in inputs]
        forms = [tuple(map(type, each)) if isinstance(each, tuple) else type(each) for each in inputs]
        # A model that another library fine-tuned does not say which it takes.
        either = task["pairs"] is None and task["kind"] not in ("tagging", "masked_lm")
        allowed = [str, (str, str)] if either else [(str, str) if task["pairs"] else str]
        if any(form not in allowed for form in forms):
            raise ValueError(f"The task {name!r} takes {'pairs of strings' if task['pairs'] else 'single strings'}.")
        if not inputs:
            return []
        batch = self.tokenizer.encode_batch([text for pair in inputs for text in pair] if task["siamese"] else inputs)
        window = min(len(batch[0]), task.get("window", len(batch[0])))
        too_long = window < len(batch[0]) or any(each.overflowing for each in batch)
        reads_all = task.get("max_windows", 1) > 1 or task["kind"] in ("tagging", "question_answering", "masked_lm")
        if too_long and reads_all:
            raise ValueError(f"A text has over {window} tokens, which is more than one window. Split it.")
        feed = {
            "input_ids": np.array([encoding.ids for encoding in batch], np.int64),
            "attention_mask": np.array([encoding.attention_mask for encoding in batch], np.int64),
            "token_type_ids": np.array([encoding.type_ids for encoding in batch], np.int64),
        }
        [outputs] = self.session.run([task["output"]], feed)
        match task["kind"]:
            case "classification" | "next_sentence":
                merits = outputs * np.exp(task.get("offsets", 0))
                return [task["labels"][index] for index in merits.argmax(1)]
            case "multi_label":
                return [[task["labels"][at] for at in np.flatnonzero(row >= task["thresholds"])] for row in outputs]
            case "tagging":
                return [self.tagged(*each, task) for each in zip(inputs, batch, outputs, strict=True)]
            case "question_answering":
                return [self.answer(*each, task) for each in zip(inputs, batch, outputs, strict=True)]
            case "masked_lm":
                words = (self.tokenizer.decode([index]).strip() for index in outputs.argmax(1).tolist())
                return [[next(words) for token in each.tokens if token.strip() in MASKS] for each in batch]
            case "regression":
                return outputs.tolist()
        raise ValueError(f"Add a case that turns the outputs of your kind {task['kind']!r} into answers.")

    @staticmethod
    def tagged(text, encoding, chances, task):
        """The entities, or for other tags the words. A word's tag is that of its first token."""
        words, offsets = {}, encoding.offsets
        for _, (start, end) in WORDS.pre_tokenize_str(text):
            if tokens := [token for at in range(start, end) if (token := encoding.char_to_token(at)) is not None]:
                # Byte-level BPE can give the space before a word a token of its own, which is then the first.
                blank = offsets[tokens[0] - 1]
                first = tokens[0] - (tokens[0] > 1 and blank[1] == start and text[slice(*blank)] in " ")
                words[first] = words.get(first, (start,))[0], end
        found, before, is_open = [], "O", False
        for token, (start, end) in words.items():
            tag = task["labels"][chances[token].argmax()]
            if not task["entities"]:
                found.append([tag, start, end])
                continue
            same = before != "O" and tag[1:] == before[1:]
            if same and ((is_open and tag[0] in "IMEL") or (tag[0] == "I" and start == found[-1][2])):
                found[-1][2], is_open = end, is_open and tag[0] in "IM"
            elif tag != "O":
                found.append([tag[2:] or "entity", start, end])
                is_open = tag[0] in "BIM"
            before = tag
        return [{"text": text[start:end], "label": label, "start": start, "end": end} for label, start, end in found]

    @staticmethod
    def answer(pair, encoding, logits, task):
        passage = [at for at, owner in enumerate(encoding.sequence_ids) if owner == 1]
        spans = [(first, last) for first in passage for last in passage if 0 <= last - first < task["longest_answer"]]
        spans += [(0, 0)] if task["unanswerable"] or not spans else []
        first, last = max(spans, key=lambda span: logits[span[0], 0] + logits[span[1], 1])
        return pair[1][encoding.offsets[first][0] : encoding.offsets[last][1]].strip()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("task")
    parser.add_argument("text")
    parser.add_argument("text_pair", nargs="?")
    options = parser.parse_args()
    one_input = options.text if options.text_pair is None else (options.text, options.text_pair)
    print(Server(options.folder).predict(options.task, [one_input]))
