"""The span of a passage that answers a question."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from extrabert.data import Example
from extrabert.data.cells import as_text
from extrabert.decoding.spans import NO_ANSWER, Passage, best_span
from extrabert.deferred import torch
from extrabert.errors import InputError, quoted, require, require_count
from extrabert.tasks import metrics
from extrabert.tasks.findings import MISTAKES_SHOWN, Answer, Finding, Rows
from extrabert.tasks.task import Encoded, Task, Use, outputs_by_example, register_task, require_token_head
from extrabert.tokenization import Tokenizer
from extrabert.tokenization.tokens import Span
from extrabert.tokenization.windows import OVERLAP, windows

if TYPE_CHECKING:
    from torch import Tensor


_START = re.compile(r"(-?[0-9]{1,18})?")
_USUAL_LONGEST_ANSWER = 30


@register_task("question_answering")
@dataclass(frozen=True, kw_only=True)
class QuestionAnswering(Task):
    """Extractive answers to `(question, passage)` pairs. A passage of any length is read in overlapping windows.

    A label is a list of right answers, each a dict of `text` and `answer_start`, and is empty where there is none.
    An answer is a dict of `text`, `start` and `end`. Scores: SQuAD's F1 and exact match.

    Attributes:
        unanswerable: Whether the model may answer with an empty text. By default it may if training had such questions.
        window: The most tokens in one sequence, if the encoder takes that many.
        longest_answer: In tokens. By default it is 30, or more if training had longer answers.
    """

    pairs: bool | None = True
    unanswerable: bool | None = None
    window: int = 384
    longest_answer: int | None = None
    reads = "tokens"
    counts_characters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_head(self)
        require_count("window", self.window, least=8)
        require_count("longest_answer", self._longest)

    @classmethod
    def recognises(cls, examples: Sequence[Example]) -> bool:
        labels = (e.label[0] if isinstance(e.label, list | tuple) and e.label else e.label for e in examples)
        return any(isinstance(label, Mapping) and "text" in label and "label" not in label for label in labels)

    @property
    def outputs(self) -> int:
        return 2

    def fit(self, examples: Sequence[Example]) -> Self:
        answers = [self.target(example.label) for example in examples]
        task = replace(self, unanswerable=True) if self.unanswerable is None and not all(answers) else self
        if self.longest_answer is not None:
            return task
        # In most scripts, a token takes three bytes or more.
        tokens = [len(each[0][0].encode(errors="replace")) / 3 for each in answers if each]
        longest = math.ceil(np.quantile(tokens or [0], 0.99, method="higher"))
        return replace(task, longest_answer=max(_USUAL_LONGEST_ANSWER, min(longest, self.window)))

    def check(self, example: Example, use: Use) -> None:
        require(example.is_pair, "it is a single text, but the task takes (question, passage).")
        super().check(example, use)
        if use != "predict":
            self._places(example)

    def target(self, label: Any) -> list[Any]:
        """Each right answer's text, and its start if that is given."""
        match label:
            case {"text": str(text)}:
                answers = [(text, label.get("answer_start", label.get("start")))]
            case {"text": texts, "answer_start": starts} if np.shape(texts) == np.shape(starts) != ():
                answers = list(zip(texts, starts, strict=True))
            case list() | tuple():
                answers = [answer for part in label for answer in self.target(part)]
            case _:
                answers = [(label, None)]
        starts = [None if start is None else as_text(start) for _, start in answers]
        if not all(isinstance(text, str) for text, _ in answers) or not all(_START.fullmatch(s or "") for s in starts):
            raise InputError(f'its label is {quoted(label)}. Give [{{"text": ..., "answer_start": ...}}], or [].')
        return [(t, int(s) if s else None) for (t, _), s in zip(answers, starts, strict=True) if t.strip()]

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        distinct = list(dict.fromkeys(text for example in examples for text in example.texts))
        located = dict(zip(distinct, tokenizer.locate(distinct), strict=True))
        room = tokenizer.room(2, self.window)
        encoded = []
        for example in examples:
            whole_question, passage = (located[text] for text in example.texts)
            question = whole_question.ids[: max(room // 2, room - len(passage))]
            runs = windows(len(passage), max(1, room - len(question)), max(OVERLAP, self._longest))
            sequences = []
            for start, stop in runs:
                tokens, offset = tokenizer.join(question, passage.ids[start:stop])
                # The first token stands for "not in this window".
                tokens = tokens.reading([0, *range(offset, offset + stop - start)])
                sequences.append(replace(tokens, cut=len(question) < len(whole_question)))
            if labelled:
                answer = passage.tokens_of(self._places(example)[:1])
                # An answer that no window holds whole is learnt in its parts.
                whole = any(start <= first and last <= stop for start, stop in runs for first, last in answer)
                targets = [_targets(run, answer if whole else answer.clip(*run)) for run in runs]
                encoded += [Encoded((tokens,), rows) for tokens, rows in zip(sequences, targets, strict=True)]
            else:
                encoded.append(Encoded(tuple(sequences), context=Passage(example.texts[1], passage, runs)))
        return encoded

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy over each window's rows, for the start and for the end."""
        window = targets[:, 2].cumsum(0) - 1
        peaks = torch.full_like(outputs, -torch.inf)
        peaks.scatter_reduce_(0, window[:, None].expand(-1, 2), outputs.detach(), "amax")
        shifted = outputs - peaks[window]
        totals = torch.zeros_like(outputs).index_add(0, window, shifted.exp()).index_select(0, window)
        return ((totals.log() - shifted) * targets[:, :2]).sum() / 2

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        return [answer for answer, _ in self._answers(outputs, encoded)]

    def confidence(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Sequence[float | None]:
        return [confidence for _, confidence in self._answers(outputs, encoded)]

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        each = [self._match(answer, label) for answer, label in zip(predictions, labels, strict=True)]
        return {"f1": fmean(f1 for f1, _ in each), "exact_match": fmean(exact for _, exact in each)}

    def serving_notes(self) -> dict[str, Any]:
        return {"unanswerable": bool(self.unanswerable), "longest_answer": self._longest, "window": self.window}

    def describe(self) -> str:
        return "answering questions from a passage" + ", or saying that it has no answer" * bool(self.unanswerable)

    def stratum(self, label: Any) -> Hashable:
        return bool(self.target(label))

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any]:
        """The better of giving no answer and giving the whole passage."""
        options = [[NO_ANSWER] * len(dev), [{"text": example.text_pair} for example in dev]]
        return max(options, key=lambda answers: self.score(answers, [example.label for example in dev])["f1"])

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        mistakes = [
            ((example.text,), tuple(text for text, _ in self.target(example.label)[:1]), (answer["text"],), sureness)
            for example, (answer, sureness) in zip(dev, answers, strict=True)
            if self._match(answer, example.label)[0] == 0
        ]
        surest = sorted(mistakes, key=lambda row: -(row[3] or 0))[:MISTAKES_SHOWN]
        return [Rows("The most confident errors", ["Question", "True", "Predicted", "Confidence"], surest)]

    @property
    def _longest(self) -> int:
        return _USUAL_LONGEST_ANSWER if self.longest_answer is None else self.longest_answer

    def _places(self, example: Example) -> list[Span]:
        """The right answers' characters in the passage."""
        passage, places = example.texts[1].replace("\xa0", " "), []
        for typed, given in self.target(example.label):
            text = (typed.strip() if given is None else typed).replace("\xa0", " ")
            start = _find(text, passage) if given is None else given
            indent = len(passage) - len(passage.lstrip(" "))
            if not passage.startswith(text, start) and passage.startswith(text, start + indent):
                # A space that was typed after a CSV file's comma is no part of the passage.
                start += indent
            if given and "\r" not in passage and not passage.startswith(text, start):
                # The offset may count Windows line ends, which reading a CSV file makes one character.
                start -= passage.replace("\n", "\r\n")[:start].count("\r")
            if start < 0 or passage[start : start + len(text)] != text:
                where = "in its passage" if given is None else f"at answer_start {given} of its passage"
                raise InputError(f"the answer {quoted(text)} to {quoted(example.text)} is not {where}. Correct it.")
            places.append((start, start + len(text)))
        return places

    def _match(self, answer: Mapping[str, Any], label: Any) -> tuple[float, float]:
        return metrics.answer_match(answer["text"], [text for text, _ in self.target(label)])

    def _answers(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Answer]:
        parts = zip(encoded, outputs_by_example(outputs, encoded), strict=True)
        return [best_span(rows, item.context, self._longest, bool(self.unanswerable)) for item, rows in parts]


def _find(answer: str, passage: str) -> int:
    """Whole words come first, so that "cat" is not found in "education"."""
    as_words = re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", passage)
    return as_words.start() if as_words else passage.find(answer)


def _targets(run: Span, answer: np.ndarray) -> np.ndarray:
    """For each row: whether it is the start, the end, and its window's first."""
    targets = np.zeros((1 + run[1] - run[0], 3), bool)
    inside = len(answer) and run[0] <= answer[0, 0] < answer[0, 1] <= run[1]
    first, last = answer[0] - run[0] + (1, 0) if inside else (0, 0)
    targets[first, 0] = targets[last, 1] = targets[0, 2] = True
    return targets
