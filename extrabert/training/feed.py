"""One task's examples for a run: checked, tokenized once, and drawn in a shuffle that runs on across epochs."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example, Splits
from extrabert.errors import require
from extrabert.model import Tokenizer
from extrabert.multitask.model import Data, check_examples
from extrabert.tasks import Encoded, Task


class Feed:
    """
    Attributes:
        task: The task, fitted to the training examples.
        drawn: How many examples have been drawn. With the seed, it fixes all the draws to come.
    """

    def __init__(self, name: str, task: Task, data: Data, dev: Data | None, tokenizer: Tokenizer, seed: int) -> None:
        train = list(check_examples(name, task, data.train if isinstance(data, Splits) else data, labelled=True))
        require(train, f"Task {name!r} has no training examples. Give it some, or leave it out of the data.")
        self.task = task.fit(train)
        if dev is None:
            dev = data if isinstance(data, Splits) else ()
        self.train = self._checked(name, train)
        self.dev = self._checked(name, dev.dev if isinstance(dev, Splits) else dev)
        self.encoded_train = self.task.encode(self.train, tokenizer, labelled=True)
        self.encoded_dev = self.task.encode(self.dev, tokenizer, labelled=False)
        self.drawn = 0
        self._key = (seed, zlib.crc32(name.encode()))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def draw(self, count: int) -> list[Encoded]:
        """The next examples. None comes a second time before all have come once."""
        random = np.random.default_rng([*self._key, self.drawn, 1])
        places = (divmod(position, len(self.train)) for position in range(self.drawn, self.drawn + count))
        self.drawn += count
        return [self.task.augment(self.encoded_train[self._order(lap)[place]], random) for lap, place in places]

    def _shuffle(self, lap: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self._key, lap]).permutation(len(self.train))

    def _checked(self, name: str, examples: Sequence[Example]) -> list[Example]:
        return list(check_examples(name, self.task, examples, labelled=True))
