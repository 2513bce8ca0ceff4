"""Draws the rows of the tasks that share their texts, in a shuffle that runs on across epochs."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extrabert.tasks.rows import Row, Rows, group_by_shared_texts
from extrabert.training.task_data import TaskData


class Sampler:
    """Every process holds the same samplers and draws the same rows.

    Attributes:
        name: That of its first task, under which a strategy plans for all of them.
        drawn: How many rows have been drawn. With the seed, it fixes all the draws to come.
    """

    def __init__(self, tasks: Mapping[str, TaskData], seed: int) -> None:
        self.tasks, self.name = tasks, next(iter(tasks))
        self.drawn = 0
        self._rows: Sequence[Row] = Rows({name: data.encoded_train for name, data in tasks.items()})
        self._key = (seed, zlib.crc32(self.name.encode()))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def __len__(self) -> int:
        return len(self._rows)

    def cache(self, cached: Callable[[Sequence[Row], NDArray[np.int64]], Sequence[Row]]) -> None:
        """Keep what frozen weights compute. Examples that vary with each draw stay out."""
        if not any(data.task.augments for data in self.tasks.values()):
            self._rows = cached(self._rows, self._order(0))

    def draw(self, count: int) -> list[Row]:
        """The next rows. None comes a second time before all have come once."""
        random = np.random.default_rng([*self._key, self.drawn, 1])
        rows: list[Row] = []
        for position in range(self.drawn, self.drawn + count):
            lap, place = divmod(position, len(self))
            row = self._rows[self._order(lap)[place]]
            rows.append({name: self.tasks[name].task.augment(item, random) for name, item in row.items()})
            for name in row:
                self.tasks[name].drawn += 1
        self.drawn += count
        return rows

    def _shuffle(self, lap: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self._key, lap]).permutation(len(self))


def samplers_for(tasks: Mapping[str, TaskData], seed: int, *, share_rows: bool) -> dict[str, Sampler]:
    """A task that changes its tokens with each draw, as masked LM does, has rows of its own."""
    sharing = {name: data.encoded_train for name, data in tasks.items() if share_rows and not data.task.augments}
    groups = {group[0]: group for group in group_by_shared_texts(sharing)}
    groups |= {name: [name] for name in tasks if name not in sharing}
    return {first: Sampler({name: tasks[name] for name in groups[first]}, seed) for first in tasks if first in groups}
