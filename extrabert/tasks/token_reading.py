"""What the kinds that read single tokens share."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from extrabert.errors import require
from extrabert.model import Tokenizer, Tokens
from extrabert.model.tokens import windows
from extrabert.tasks.task import Task

OVERLAP = 128


def require_token_head(task: Task) -> None:
    require(
        not task.head.siamese and task.head.pooling == "first",
        f"{type(task).__name__} reads single tokens, so {task.head} does not fit it. "
        "Use a head that is not siamese, such as eb.heads.Linear(), and leave its pooling as it is.",
    )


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
