"""Answer with a model that `extrabert export` wrote. This needs only numpy, tokenizers and onnxruntime."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

MASKS = ("[MASK]", "<mask>")


class Server:
    def __init__(self, folder: Path) -> None:
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.tokenizer = Tokenizer.from_file(str(folder / "onnx_tokenizer.json"))
        self.tasks = json.loads((folder / "onnx_tasks.json").read_text(encoding="utf-8"))

    def predict(self, name: str, inputs: list) -> list:
        """`inputs` are strings, or tuples of two for a task of pairs."""
        task = self.tasks[name]
        if any(isinstance(each, tuple) != bool(task["pairs"]) for each in inputs):
            raise ValueError(f"The task {name!r} takes {'pairs' if task['pairs'] else 'single texts'}.")
        if not inputs:
            return []
        batch = self.tokenizer.encode_batch([text for pair in inputs for text in pair] if task["siamese"] else inputs)
        feed = {
            "input_ids": np.array([encoding.ids for encoding in batch], np.int64),
            "attention_mask": np.array([encoding.attention_mask for encoding in batch], np.int64),
            "token_type_ids": np.array([encoding.type_ids for encoding in batch], np.int64),
        }
        [outputs] = self.session.run([task["output"]], feed)
        match task["kind"]:
            case "classification" | "next_sentence":
                return [task["labels"][index] for index in outputs.argmax(1)]
            case "multi_label":
                return [[task["labels"][at] for at in np.flatnonzero(row >= task["thresholds"])] for row in outputs]
            case "tagging":
                return [self.tagged_words(*each, task["labels"]) for each in zip(inputs, batch, outputs, strict=True)]
            case "question_answering":
                return [self.answer(*each, task) for each in zip(inputs, batch, outputs, strict=True)]
            case "masked_lm":
                words = (self.tokenizer.decode([index]).strip() for index in outputs.argmax(1).tolist())
                return [[next(words) for token in each.tokens if token.strip() in MASKS] for each in batch]
            case "regression":
                return outputs.tolist()
        raise ValueError(f"Add a case that turns the outputs of your kind {task['kind']!r} into answers.")

    @staticmethod
    def tagged_words(text, encoding, chances, labels):
        words = [word for word in dict.fromkeys(encoding.word_ids) if word is not None]
        first_tokens = [encoding.word_to_tokens(word)[0] for word in words]
        texts = [text[slice(*encoding.word_to_chars(word))].strip() for word in words]
        return list(zip(texts, [labels[index] for index in chances[first_tokens].argmax(1)], strict=True))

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
