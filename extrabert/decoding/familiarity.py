"""How like the training texts a text is, by its vector's cosine with the nearest of their clusters."""

import base64
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from extrabert.decoding.sentence_vectors import Vectors, normalised

MIN_TEXTS = 64
_TEXTS_FOR_A_CLUSTER, _SMALLEST_CLUSTER, _ROUNDS, _FOLDS = 8, 3, 8, 4
# This share of new texts like the training ones is less than wholly familiar.
_UNUSUAL = 0.03


@dataclass(frozen=True)
class Familiarity:
    """Each centre is the mean of several texts, so none is one text's vector.

    Vectors are compared by their direction from the mean. Fine-tuning leaves a foreign text near that mean, where a
    distance would call it usual.

    Attributes:
        usual, unknown: The cosines at which familiarity is still 1, and has fallen to 0.
    """

    mean: Vectors
    centres: Vectors
    usual: float
    unknown: float

    @classmethod
    def fit(cls, vectors: Vectors) -> Self:
        """The limits come from texts that the clusters were made without, as new texts will be."""
        mean, fold = vectors.mean(0), np.arange(len(vectors)) % _FOLDS
        directions = normalised(vectors - mean)
        held_out = [(directions[fold == at] @ _centres(directions[fold != at]).T).max(1) for at in range(_FOLDS)]
        usual, median = np.quantile(np.concatenate(held_out), [_UNUSUAL, 0.5]).tolist()
        # The margin keeps rounding from counting where all texts are alike.
        return cls(mean, _centres(directions), usual - 0.01, usual - max(0.05, (median - usual) / 2))

    def __call__(self, vectors: Vectors) -> NDArray[np.float64]:
        cosines = (normalised(vectors - self.mean) @ self.centres.T).max(1)
        return np.interp(cosines, [self.unknown, self.usual], [0, 1])

    def to_text(self) -> str:
        numbers = np.concatenate([[len(self.mean), self.usual, self.unknown], self.mean, self.centres.ravel()])
        return base64.b64encode(numbers.astype("<f4").tobytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        numbers = np.frombuffer(base64.b64decode(text), "<f4")
        width, usual, unknown = numbers[:3].tolist()
        rows = numbers[3:].reshape(-1, int(width))
        return cls(rows[0], rows[1:], usual, unknown)


def _centres(directions: Vectors) -> Vectors:
    """Spherical k-means, from the first texts, which are in a random order."""
    centres = directions[: len(directions) // _TEXTS_FOR_A_CLUSTER]
    for _ in range(_ROUNDS):
        members = (directions @ centres.T).argmax(1) == np.arange(len(centres))[:, None]
        centres = normalised(members[members.sum(1) >= _SMALLEST_CLUSTER].astype(np.float32) @ directions)
    return centres
