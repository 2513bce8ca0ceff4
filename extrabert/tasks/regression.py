"""A number for each text or pair."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from torch import Tensor

from extrabert.data import Example
from extrabert.errors import InputError, quoted, require
from extrabert.tasks import metrics
from extrabert.tasks.task import Encoded, Task, register_task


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
    """

    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    sigmoid: bool = False
    raw_loss: bool = False
    center: float | None = None
    scale: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self._range
        require(low < high, f"A range needs low below high, but got {self.low} and {self.high}.")
        require(self._bounded or not self.sigmoid, "sigmoid=True needs a range, as in Regression(0, 5, sigmoid=True).")
        require(self.scale is None or self.scale > 0, f"scale must be above 0, not {self.scale}.")

    @property
    def outputs(self) -> int:
        return 1

    def fit(self, examples: Sequence[Example]) -> Self:
        labels = np.array([example.label for example in examples], float)
        center = float(labels.mean()) if self.center is None else self.center
        spread = float(labels.std()) if np.ptp(labels) > 0 else self._scale
        return replace(super().fit(examples), center=center, scale=self.scale or spread)

    def target(self, label: Any) -> np.float32:
        if not (isinstance(label, Real) and math.isfinite(label)):
            raise InputError(f"its label {quoted(label)} is not a finite number. Correct it, or use Classification.")
        low, high = self._range
        if not low <= float(label) <= high:
            raise InputError(f"its label {label} is outside the range {low:g} to {high:g}. Correct it or the range.")
        return np.float32((float(label) - self._center) / self._scale)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        squared_error = (self._standardised(outputs) - targets).square().sum()
        return squared_error * self._scale**2 if self.raw_loss else squared_error

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        return (self._standardised(outputs.double()) * self._scale + self._center).clamp(*self._range).tolist()

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        return metrics.value_scores(labels, predictions)

    def headline(self, scores: Mapping[str, float]) -> float:
        return (1 + scores["pearson"]) / 2

    def _standardised(self, outputs: Tensor) -> Tensor:
        values = outputs.squeeze(1)
        if not self.sigmoid:
            return values
        low, high = self._range
        return (low - self._center) / self._scale + values.sigmoid() * ((high - low) / self._scale)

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
