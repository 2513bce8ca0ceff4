"""Overlapping windows over a text that is longer than the encoder's limit."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from extrabert.tokenization.tokenizer import Tokenizer
from extrabert.tokenization.tokens import Span, Tokens

OVERLAP = 128


def read_in_windows(
    ids: NDArray[np.int32], positions: NDArray[np.int64], tokenizer: Tokenizer
) -> list[tuple[Tokens, NDArray[np.int64]]]:
    """Read each position once, in the window whose middle is nearest. -1 reads the first special token.

    Returns the windows that read anything, each with the indices of its positions.
    """
    runs = windows(len(ids), tokenizer.room(), OVERLAP)
    by_window = [np.arange(len(positions))]
    if len(runs) > 1:
        owners = np.searchsorted([(before[1] + after[0]) // 2 for before, after in pairwise(runs)], positions, "right")
        by_window = np.split(owners.argsort(kind="stable"), np.bincount(owners, minlength=len(runs)).cumsum()[:-1])
    parts = []
    for (start, stop), members in zip(runs, by_window, strict=True):
        if len(members):
            tokens, offset = tokenizer.join(ids[start:stop])
            parts.append((tokens.reading(np.maximum(positions[members] + (offset - start), 0).tolist()), members))
    return parts


def windows(length: int, room: int, overlap: int) -> list[Span]:
    """Cover `length` tokens with runs of `room`. Neighbours share `overlap` or more, or else half of the room."""
    step = room - min(overlap, room // 2)
    return [(start, min(start + room, length)) for start in [*range(0, length - room, step), max(0, length - room)]]
