"""The types that the encoder's methods for vectors take and return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.errors import require


@dataclass(frozen=True)
class TokenVectors:
    """One text, token by token.

    Attributes:
        offsets: Each token's `(start, end)` in its text's characters. A special token has `(0, 0)`.
        layers: Of shape (layers + 1, tokens, width): the embeddings, and then each layer's output.
    """

    tokens: list[str]
    offsets: list[tuple[int, int]]
    layers: NDArray[np.float32]


@dataclass(frozen=True)
class Standardiser:
    """Each dimension's mean and standard deviation, over the sentence vectors of some texts."""

    mean: list[float]
    spread: list[float]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], width: int) -> Self:
        mean, spread = ([float(value) for value in stored[name]] for name in ("mean", "spread"))
        require(len(mean) == len(spread) == width, f"a standardiser needs {width} numbers in each list.")
        return cls(mean, spread)

    @classmethod
    def fit(cls, vectors: NDArray[np.float32]) -> Self:
        spread = vectors.std(0, np.float64) if len(vectors) else np.zeros(1)
        require(spread.max() > 1e-5, "Standardising needs texts whose vectors differ. Give a few hundred or more.")
        return cls(vectors.mean(0, np.float64).tolist(), np.where(spread > 1e-6, spread, 1).tolist())

    def __call__(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.divide(vectors - np.array(self.mean, np.float32), self.spread, dtype=np.float32)
