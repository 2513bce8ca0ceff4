"""A number for each text or pair."""

from __future__ import annotations

import heapq
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from extrabert.data import Example
from extrabert.data.labels import looks_numeric
from extrabert.decoding.arrays import in_float64, sigmoid
from extrabert.errors import InputError, quoted, require, require_choice
from extrabert.tasks import metrics
from extrabert.tasks.findings import MISTAKES_SHOWN, Answer, Finding, Points, Rows
from extrabert.tasks.task import Encoded, Task, Use, register_task

if TYPE_CHECKING:
    from torch import Tensor


@register_task("regression")
@dataclass(frozen=True)
class Regression(Task):
    """Squared error on standardised targets. Scores: Pearson, Spearman and the mean absolute error.

    The head's output is linear and is clipped to the range only in prediction, so both ends can be reached.

    Attributes:
        low, high: The range. Either end may be left open.
        sigmoid: Squeeze the output into the range with a sigmoid, as the paper does.
        raw_loss: Take the error in the targets' own units, as the paper does.
        center, scale: The mean and standard deviation of the first training labels. `fit` sets them.
        metric: The correlation r whose (1 + r) / 2 counts in the overall score.
    """

    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    sigmoid: bool = False
    raw_loss: bool = False
    center: float | None = None
    scale: float | None = None
    metric: str = "pearson"
    lower_is_better: ClassVar[tuple[str, ...]] = ("mean_error",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("metric", self.metric, ["pearson", "spearman"])
        low, high = self._range
        require(low < high, f"A range needs low below high, but got {self.low} and {self.high}.")
        require(self._bounded or not self.sigmoid, "sigmoid=True needs a range, as in Regression(0, 5, sigmoid=True).")
        require(isinstance(self.center, Real | None), f"center must be a number, not {quoted(self.center)}.")
        require(self.scale is None or self.scale > 0, f"scale must be above 0, not {self.scale}.")

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        # Labels that are no numbers are left for `check`, which says where they are.
        values = {float(e.label) for e in examples if isinstance(e.label, Real) and math.isfinite(e.label)}
        require(len(values) != 1, "every example has the same label. Add examples with other values.")
        return cls(**{"low": min(values, default=None), "high": max(values, default=None), **options})

    @property
    def outputs(self) -> int:
        return 1

    def fit(self, examples: Sequence[Example]) -> Self:
        labels = np.array([example.label for example in examples], float)
        center = float(labels.mean()) if self.center is None else self.center
        spread = float(labels.std()) if np.ptp(labels) > 0 else self._scale
        return replace(super().fit(examples), center=center, scale=self.scale or spread)

    def check(self, example: Example, use: Use) -> None:
        super().check(example, use)
        low, high = self._range
        # New data may well pass a range that was taken from the training labels, and can still be scored.
        if use == "train" and not low <= example.label <= high:
            raise InputError(
                f"its label {example.label} is outside the range {low:g} to {high:g}. "
                "Correct it, or widen the range with the task's low and high."
            )

    def target(self, label: Any) -> np.float32:
        if isinstance(label, str) and looks_numeric(label):
            raise InputError(
                f"its label {quoted(label)} is text, as all in a file are when one is not a plain number. "
                "Correct that one, or leave such rows out with missing=."
            )
        if not (isinstance(label, Real) and math.isfinite(label)):
            raise InputError(f"its label {quoted(label)} is not a finite number. Correct it, or use Classification.")
        return np.float32((float(label) - self._center) / self._scale)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        squared_error = (self._standardised(outputs) - targets).square().sum()
        # Half of it is the Gaussian log-likelihood, which is on a par with the cross-entropy of other tasks.
        return squared_error * (self._scale**2 if self.raw_loss else 0.5)

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        # Apple's GPUs have no float64.
        return self.served(outputs if isinstance(outputs, np.ndarray) else outputs.cpu()).tolist()

    def served(self, outputs: Tensor) -> Tensor:
        return (in_float64(self._standardised(outputs)) * self._scale + self._center).clip(*self._range)

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        return metrics.value_scores(labels, predictions)

    def headline(self, scores: Mapping[str, float]) -> float:
        uses_default_metric = self.metric == "pearson"
        subclass_has_own_score = next(iter(scores)) != "pearson"
        if uses_default_metric and subclass_has_own_score:
            return super().headline(scores)
        return (1 + scores[self.metric]) / 2

    def describe(self) -> str:
        return "regression from {:,.10g} to {:,.10g}".format(*self._range)

    def stratum(self, label: Any) -> Hashable:
        return min(max(round(float(self.target(label))), -2), 2)

    def baseline(self, labels: Sequence[Any]) -> Any:
        return float(np.mean(labels))

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        rows = [(e.texts, float(e.label), value) for e, (value, _) in zip(dev, answers, strict=True)]
        worst = heapq.nlargest(MISTAKES_SHOWN, rows, key=lambda row: abs(row[1] - row[2]))
        return [
            Points("Predicted against true values", [row[1] for row in rows], [row[2] for row in rows]),
            Rows("The largest errors", ["Text", "True", "Predicted"], worst),
        ]

    @property
    def units(self) -> tuple[float, float]:
        """The factor and the offset that turn a standardised value into a label."""
        return self._scale, self._center

    def _standardised(self, outputs: Tensor) -> Tensor:
        values = outputs.squeeze(1)
        if not self.sigmoid:
            return values
        low, high = self._range
        return (low - self._center) / self._scale + sigmoid(values) * ((high - low) / self._scale)

    @property
    def _range(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    @property
    def _bounded(self) -> bool:
        return all(map(math.isfinite, self._range))

    @property
    def _center(self) -> float:
        unfitted = sum(self._range) / 2 if self._bounded else 0.0
        return unfitted if self.center is None else self.center

    @property
    def _scale(self) -> float:
        low, high = self._range
        return self.scale or ((high - low) / 4 if self._bounded else 1.0)
