"""Ways to fill an epoch's steps. Each takes the tasks' sizes, and uses as many examples as they hold together."""

from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np

from extrabert.errors import require

Step = dict[str, int]
"""How many examples of each task one optimiser step takes."""


def tempered_steps(sizes: Mapping[str, int], batch_size: int, exponent: float, most_passes: float) -> list[Step]:
    """Share every step in proportion to `size ** exponent`, going through no task more than `most_passes` times."""
    names = list(sizes)
    quotas = _quotas(np.array(list(sizes.values())), exponent, most_passes)
    # Each task's turns are spread evenly over the epoch and end with it, however few they are.
    moments = np.concatenate([np.arange(1, quota + 1) / quota for quota in quotas])
    turns = np.repeat(np.arange(len(names)), quotas)[moments.argsort(kind="stable")].tolist()
    return [
        {names[task]: count for task, count in sorted(Counter(turns[start : start + batch_size]).items())}
        for start in range(0, len(turns), batch_size)
    ]


def equal_steps(sizes: Mapping[str, int], batch_size: int) -> list[Step]:
    """The paper's rule: an equal batch of every task, and a task that has run out sits out the rest of the epoch."""
    require(batch_size >= len(sizes), f"Equal batches of {len(sizes)} tasks need a batch_size of at least that.")
    columns = [_batches(size, batch_size // len(sizes)) for size in sizes.values()]
    return [{name: count for name, count in zip(sizes, row, strict=True) if count} for row in zip_longest(*columns)]


def sequential_steps(sizes: Mapping[str, int], batch_size: int) -> list[Step]:
    return [{name: count} for name, size in sizes.items() for count in _batches(size, batch_size)]


def _batches(size: int, batch_size: int) -> list[int]:
    return [min(batch_size, size - start) for start in range(0, size, batch_size)]


def _quotas(sizes: np.ndarray, exponent: float, most_passes: float) -> np.ndarray:
    """Each task's examples in an epoch. What a small task may not take goes to the larger ones."""
    quotas = np.zeros_like(sizes)
    order = sizes.argsort(kind="stable")
    for place, task in enumerate(order):
        share = sizes[task] ** exponent / (sizes[order[place:]] ** exponent).sum()
        quotas[task] = min(round(share * (sizes.sum() - quotas.sum())), int(sizes[task] * most_passes))
    quotas[order[-1]] += sizes.sum() - quotas.sum()
    return quotas
