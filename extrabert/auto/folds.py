"""Folds for cross-validation, where the rows are too few to spare any for dev."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from extrabert.auto.holdout import linked_rows
from extrabert.data import Splits
from extrabert.data.learnt_rows import key_of
from extrabert.tasks import Task

FOLDS = 3
_MIN_ROWS_IN_A_FOLD = 4


def assign_folds(data: Mapping[str, Splits], tasks: Mapping[str, Task], seed: int) -> dict[str, NDArray[np.int64]]:
    """Each row's stratified fold. Rows that share a text have the same. Empty if a fold would be too small."""
    train = {name: list(splits.train) for name, splits in data.items()}
    folds = {name: np.zeros(len(examples), np.int64) for name, examples in train.items()}
    groups, taken = linked_rows(train), [Counter[object]() for _ in range(FOLDS)]
    for text in sorted(groups, key=lambda text: (-len(groups[text]), key_of(str(seed), text))):
        strata = [(name, tasks[name].stratum(train[name][index].label)) for name, index in groups[text]]
        fold = min(range(FOLDS), key=lambda at: (sum(taken[at][stratum] for stratum in strata), taken[at].total()))
        taken[fold].update(strata)
        for name, index in groups[text]:
            folds[name][index] = fold
    sizes = [(np.bincount(own, minlength=FOLDS), len(own)) for own in folds.values()]
    are_even = all(counts.min() >= _MIN_ROWS_IN_A_FOLD and counts.max() <= rows / 2 for counts, rows in sizes)
    return folds if are_even else {}
