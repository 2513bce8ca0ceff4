"""One of several labels for each text or pair."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from extrabert.errors import InputError, listing, quoted, require
from extrabert.tasks import metrics
from extrabert.tasks.task import Encoded, Task, register_task


@register_task("classification")
@dataclass(frozen=True)
class Classification(Task):
    """Cross-entropy over `labels`, which are strings, numbers or booleans. Scores: accuracy, macro F1 and Matthews.

    >>> Classification(["billing", "shipping", "other"])
    """

    labels: Sequence[Any]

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
        object.__setattr__(self, "labels", labels)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def target(self, label: Any) -> int:
        if isinstance(label, Hashable) and label in self._class_of:
            return self._class_of[label]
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
        return metrics.class_scores(metrics.confusion(true, predicted, self.outputs))

    @cached_property
    def _class_of(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}
