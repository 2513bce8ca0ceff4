"""One of several labels for each text or pair."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from extrabert.data import Example, limits
from extrabert.data.labels import label_key
from extrabert.errors import InputError, listing, quoted, require, require_choice
from extrabert.tasks import metrics
from extrabert.tasks.class_findings import class_findings
from extrabert.tasks.findings import Finding
from extrabert.tasks.task import Answer, Encoded, Task, register_task


@register_task("classification")
@dataclass(frozen=True)
class Classification(Task):
    """Cross-entropy over `labels`, which are strings, numbers or booleans. Scores: accuracy, macro F1 and Matthews.

    Attributes:
        positive: A label to give `f1` for, as one more score.
        metric: The score that counts in the overall score.

    >>> Classification(["billing", "shipping", "other"])
    """

    labels: Sequence[Any]
    _: KW_ONLY
    positive: Any = None
    metric: str = "accuracy"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            hasattr(self.labels, "__len__") and not isinstance(self.labels, str),
            f"labels must list the classes, as in ['no', 'yes'] or range(5), not {quoted(self.labels)}.",
        )
        # A set has no order of its own that would be the same in the next process.
        ordered = sorted(self.labels, key=str) if isinstance(self.labels, set | frozenset) else self.labels
        labels = tuple(label.item() if isinstance(label, np.generic) else label for label in ordered)
        require(all(isinstance(label, str | int | float) for label in labels), "Labels must be strings or numbers.")
        require(len(set(labels)) == len(labels), f"Each label must be listed once, but got: {listing(labels)}.")
        require(len(labels) >= 2, f"Classification needs at least two labels, but got: {listing(labels) or 'none'}.")
        require(
            len(labels) <= limits.CLASSES,
            f"{len(labels):,} labels are more than the limit of {limits.CLASSES:,}. Check the column of labels.",
        )
        object.__setattr__(self, "labels", labels)
        if self.positive is not None:
            require_choice("positive label", self.positive, labels)
        require_choice("metric", self.metric, self.score(labels, labels))

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        found = {example.label for example in examples}
        require(len(found) > 1, f"every example has the label {listing(found)}. Add examples of another class.")
        return cls(**{"labels": sorted(found, key=lambda label: (isinstance(label, str), label)), **options})

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def target(self, label: Any) -> int:
        if isinstance(label, Hashable) and label in self._class_of:
            return self._class_of[label]
        # Another file may spell the same class "Billing" or "3".
        if len(alike := self._classes_like.get(label_key(label), [])) == 1:
            return alike[0]
        raise InputError(
            f"its label {quoted(label)} is not among the task's: {listing(self.labels)}. "
            "Correct it, or add it to the task's labels."
        )

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded], *, probabilities: bool = False) -> list[Any]:
        if probabilities:
            return [dict(zip(self.labels, row, strict=True)) for row in outputs.softmax(1).tolist()]
        return [self.labels[index] for index in outputs.argmax(1).tolist()]

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        true, predicted = list(map(self.target, labels)), list(map(self.target, predictions))
        scores = metrics.class_scores(true, predicted, self.outputs)
        if self.positive is not None:
            positive = self.target(self.positive)
            hits = sum(a == b == positive for a, b in zip(true, predicted, strict=True))
            scores["f1"] = metrics.f1(hits, true.count(positive), predicted.count(positive))
        return scores

    def headline(self, scores: Mapping[str, float]) -> float:
        return scores[self.metric]

    def confidence(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Sequence[float | None]:
        return outputs.softmax(1).amax(1).tolist()

    def describe(self) -> str:
        return f"classification into {len(self.labels):,} labels: {listing(self.labels, 100)}"

    def stratum(self, label: Any) -> Hashable:
        return self.target(label)

    def baseline(self, labels: Sequence[Any]) -> Any:
        return Counter(labels).most_common(1)[0][0]

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        in_training = Counter(self.labels[self.target(example.label)] for example in train)
        true = [self.labels[self.target(example.label)] for example in dev]
        return class_findings(self.labels, in_training, dev, true, answers)

    @cached_property
    def _classes_like(self) -> dict[Any, list[int]]:
        classes: dict[Any, list[int]] = {}
        for index, label in enumerate(self.labels):
            classes.setdefault(label_key(label), []).append(index)
        return classes

    @cached_property
    def _class_of(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}
