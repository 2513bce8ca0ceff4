"""Tokenized text: as the encoder takes it, and with character offsets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from extrabert.log import logger

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Tokens:
    """One sequence for the encoder, and the places in it that a head reads."""

    ids: NDArray[np.int32]
    second_start: int
    """Where the second segment of a pair begins; the length, for a single text."""
    spans: tuple[Span, ...] = ((0, 1),)
    """Each `(start, stop)` gives the head one vector: the mean of those tokens' vectors."""
    cut: bool = False
    """Whether the text was truncated."""
    cached: tuple[int, Any] | None = None
    """A number of frozen layers, and each token's state after them."""

    def __len__(self) -> int:
        return len(self.ids)

    def reading(self, positions: Iterable[int]) -> Self:
        """A copy of which a head reads these single tokens."""
        return replace(self, spans=tuple(map(_single, positions)))


@dataclass(frozen=True, slots=True)
class TokenOffsets:
    """A whole text's tokens, without special ones, and the characters from `starts` to `ends` that each stands for."""

    ids: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.ids)

    def tokens_of(self, characters: ArrayLike) -> NDArray[np.int64]:
        """For each `(start, end)` in the text, the `(start, stop)` of the tokens that touch it. That can be empty."""
        starts, ends = np.asarray(characters, np.int32).reshape(-1, 2).T
        first, stop = self.ends.searchsorted(starts, "right"), self.starts.searchsorted(ends, "left")
        return np.array([first, np.maximum(first, stop * (starts < ends))]).T


def report_cut_texts(cut: int, total: int, max_length: int, task: str | None = None) -> None:
    if cut:
        message = f"{cut:,} of {total:,} texts were longer than {max_length:,} tokens, and their ends were not read."
        logger.warning(message if task is None else f"Task {task!r}: {message}")


@cache
def _single(position: int) -> Span:
    """All sequences share these, which saves most of the memory of a task that reads every token."""
    return int(position), int(position) + 1
