"""One task's examples for a run: checked, tokenized once, and drawn in a shuffle that runs on across epochs."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example, Splits
from extrabert.errors import require
from extrabert.model import Tokenizer
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data, check_examples, dev_of, naming_task, prepared, train_of
from extrabert.tasks import Encoded, Task
from extrabert.training.kept_vectors import MOST_BYTES, KeptVectors


class Feed:
    """Every process holds the same feeds and draws the same examples.

    Attributes:
        task: The task, fitted to the training examples.
        drawn: How many examples have been drawn. With the seed, it fixes all the draws to come.
    """

    def __init__(self, name: str, task: Task, data: Data, dev: Data | None, tokenizer: Tokenizer, seed: int) -> None:
        self.task = fitted(name, task, train_of(data))
        self.train = prepared(name, self.task, train_of(data), "train", tokenizer)
        self.dev = prepared(name, self.task, chosen_dev(data, dev), "score", tokenizer)
        with naming_task(name):
            self.encoded_train: Sequence[Encoded] = self.task.encode(self.train, tokenizer, labelled=True)
        require(self.encoded_train, f"Task {name!r} has only empty texts to train on. Give it others.")
        self.encoded_dev: Sequence[Encoded] = self.task.encode(self.dev, tokenizer, labelled=False)
        self.cut = sum(item.cut for item in [*self.encoded_train, *self.encoded_dev])
        self.drawn = 0
        self._key = (seed, zlib.crc32(name.encode()))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def keep_vectors(self, model: MultiTaskModel) -> None:
        """For a frozen encoder. Examples that vary with each draw, or whose vectors would fill the memory, stay out."""
        size = 4 * model.encoder.width * sum(item.spans for item in [*self.encoded_train, *self.encoded_dev])
        if type(self.task).augment is Task.augment and size <= MOST_BYTES:
            self.encoded_train = KeptVectors(model, self.encoded_train, self._order(0))
            self.encoded_dev = KeptVectors(model, self.encoded_dev, np.arange(len(self.encoded_dev)))

    def __len__(self) -> int:
        """What there is to draw. Each window of a long text counts as an example."""
        return len(self.encoded_train)

    def draw(self, count: int) -> list[Encoded]:
        """The next examples. None comes a second time before all have come once."""
        random = np.random.default_rng([*self._key, self.drawn, 1])
        places = (divmod(position, len(self)) for position in range(self.drawn, self.drawn + count))
        self.drawn += count
        return [self.task.augment(self.encoded_train[self._order(lap)[place]], random) for lap, place in places]

    def _shuffle(self, lap: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self._key, lap]).permutation(len(self))


def chosen_dev(data: Data, dev: Data | None) -> Sequence[Example]:
    """Dev examples that are given apart replace the data set's own."""
    if dev is not None:
        return dev_of(dev)
    return data.dev if isinstance(data, Splits) else ()


def fitted(name: str, task: Task, examples: Sequence[Example]) -> Task:
    checked = list(check_examples({name: task}, examples, "train"))
    require(checked, f"Task {name!r} has no training examples. Give it some, or leave it out of the data.")
    with naming_task(name):
        task = task.fit(checked)
        require(isinstance(task, Task), "fit must return the task: `self`, or a copy from dataclasses.replace.")
    return task
