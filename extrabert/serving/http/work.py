"""What the model does for a batch of requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from extrabert.data import Example
from extrabert.decoding.arrays import on_host
from extrabert.inference.predictor import Finish, Predictor
from extrabert.tasks import Classification, Encoded, MultiLabel, Regression, Task
from extrabert.tasks.task import with_confidence


class Result(NamedTuple):
    value: Any
    cut: bool
    tokens: int = 0


@dataclass(frozen=True)
class Predict:
    model: Predictor
    tasks: tuple[str, ...]
    finish: Finish

    def __call__(self, examples: Sequence[Example]) -> list[Result]:
        rows = self.model.encode_rows(self.tasks, examples)
        answers = zip(self.model.map_outputs(rows, self.finish), rows, strict=True)
        return [Result(answer, any(item.cut for item in row.values())) for answer, row in answers]


@dataclass(frozen=True)
class Embed:
    model: Predictor
    task: str | None
    prompt_name: str | None

    def __call__(self, examples: Sequence[Example]) -> list[Result]:
        recipe, read = self.model.embedding(self.task)
        texts = [example.text for example in examples]
        sequences = recipe.tokenize(texts, self.model.encoder.tokenizer, self.prompt_name)
        vectors = recipe.finish(read(sequences), sequences)
        return [Result(vector, tokens.cut, len(tokens)) for vector, tokens in zip(vectors, sequences, strict=True)]


def answers(task: Task, outputs: Any, items: Sequence[Encoded]) -> list[Any]:
    return [
        {"prediction": answer, "confidence": sureness} for answer, sureness in with_confidence(task, outputs, items)
    ]


def has_scores(task: Task) -> bool:
    return isinstance(task, Classification | MultiLabel | Regression) and "decode" not in task.custom_methods


def scores(task: Task, outputs: Any, items: Sequence[Encoded]) -> list[Any]:
    """For a kind without scores, its own answers."""
    return (
        _ranked(task, on_host(task.served(outputs)), outputs, items)
        if has_scores(task)
        else task.decode(outputs, items)
    )


def raw_scores(task: Task, outputs: Any, items: Sequence[Encoded]) -> list[Any]:
    return _ranked(task, on_host(outputs), outputs, items) if has_scores(task) else task.decode(outputs, items)


def _ranked(task: Any, values: np.ndarray, outputs: Any, items: Sequence[Encoded]) -> list[Any]:
    """Each label with its score, highest first. Clients take the first as the answer, so a favoured rare one leads."""
    names = list(map(str, getattr(task, "labels", ["value"])))
    values = values.reshape(len(items), len(names))
    ranks = values.astype(np.float64)
    if getattr(task, "tuned_offsets", None):
        ranks[np.arange(len(items)), list(map(task.index, task.decode(outputs, items)))] = np.inf
    rows = zip(values.tolist(), np.argsort(-ranks, 1, kind="stable").tolist(), strict=True)
    return [[{"score": row[at], "label": names[at]} for at in order] for row, order in rows]
