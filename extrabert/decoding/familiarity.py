"""How like the training texts a text is, by its vector's cosine with the nearest of their clusters."""

import base64
import io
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
class Clusters:
    """Directions from an origin. Each centre is the mean of several texts, so none is one text's vector.

    Attributes:
        usual, unknown: The cosines at which familiarity is still 1, and has fallen to 0.
    """

    origin: Vectors
    centres: Vectors
    usual: float
    unknown: float

    @classmethod
    def fit(cls, vectors: Vectors, origin: Vectors) -> Self:
        """The limits come from texts that the clusters were made without, as new texts will be."""
        directions, fold = normalised(vectors - origin), np.arange(len(vectors)) % _FOLDS
        held_out = [(directions[fold == at] @ _centres(directions[fold != at]).T).max(1) for at in range(_FOLDS)]
        usual, median = np.quantile(np.concatenate(held_out), [_UNUSUAL, 0.5]).tolist()
        # The margin keeps rounding from counting where all texts are alike.
        return cls(origin, _centres(directions), usual - 0.01, usual - max(0.05, (median - usual) / 2))

    def __call__(self, vectors: Vectors) -> NDArray[np.float64]:
        cosines = (normalised(vectors - self.origin) @ self.centres.T).max(1)
        return np.interp(cosines, [self.unknown, self.usual], [0, 1])

    def to_text(self) -> str:
        sizes = np.array([len(self.origin), self.usual, self.unknown], "<f4").tobytes()
        return base64.b64encode(
            sizes + self.origin.astype("<f4").tobytes() + self.centres.astype("<f2").tobytes()
        ).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        stored = io.BytesIO(base64.b64decode(text, validate=True))
        width, usual, unknown = np.frombuffer(stored.read(12), "<f4").tolist()
        origin = np.frombuffer(stored.read(4 * int(width)), "<f4")
        return cls(
            origin, np.frombuffer(stored.read(), "<f2").reshape(-1, int(width)).astype(np.float32), usual, unknown
        )


@dataclass(frozen=True)
class Familiarity:
    """From 0 to 1: the lower of two views of a text.

    A sentence encoder puts a foreign text in another direction from zero. Fine-tuning leaves it near the mean
    instead, where only its direction from that mean gives it away.
    """

    from_zero: Clusters
    from_mean: Clusters

    @classmethod
    def fit(cls, vectors: Vectors) -> Self:
        return cls(Clusters.fit(vectors, np.zeros_like(vectors[0])), Clusters.fit(vectors, vectors.mean(0)))

    def __call__(self, vectors: Vectors) -> NDArray[np.float64]:
        return np.minimum(self.from_zero(vectors), self.from_mean(vectors))

    def to_text(self) -> str:
        return f"{self.from_zero.to_text()} {self.from_mean.to_text()}"

    @classmethod
    def from_text(cls, text: str) -> Self:
        from_zero, from_mean = map(Clusters.from_text, text.split())
        return cls(from_zero, from_mean)


def _centres(directions: Vectors) -> Vectors:
    """Spherical k-means, from the first texts, which are in a random order."""
    centres = directions[: len(directions) // _TEXTS_FOR_A_CLUSTER]
    for _ in range(_ROUNDS):
        members = (directions @ centres.T).argmax(1) == np.arange(len(centres))[:, None]
        centres = normalised(members[members.sum(1) >= _SMALLEST_CLUSTER].astype(np.float32) @ directions)
    return centres
