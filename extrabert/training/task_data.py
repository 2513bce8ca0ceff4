"""One task's examples for a run: checked, tokenized once, and drawn in a shuffle that runs on across epochs."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example, Splits
from extrabert.errors import require
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import check_examples, naming_task, prepared
from extrabert.tasks import Encoded, Task
from extrabert.tokenization import Tokenizer
from extrabert.training.dev_rows import RunRows
from extrabert.training.feature_cache import MAX_CACHE_BYTES, FeatureCache


class Sampler:
    """Every process holds the same samplers and draws the same examples.

    Attributes:
        task: The task, fitted to the training examples.
        dev: The examples of `given_dev` that the weights never learn.
        drawn: How many examples have been drawn. With the seed, it fixes all the draws to come.
        compares_rows: The task's loss must see all of a step's rows at once.
    """

    def __init__(
        self, name: str, task: Task, data: Splits, tokenizer: Tokenizer, seed: int, rows: RunRows | None = None
    ) -> None:
        self.task = fitted(name, task, data.train)
        self.train = prepared(name, self.task, data.train, "train", tokenizer)
        self.given_dev = self.dev = prepared(name, self.task, data.dev, "score", tokenizer)
        unseen, self.dev_in_training, self.dev_learnt_earlier = rows.unlearnt_dev(name) if rows else (data.dev, 0, 0)
        if len(unseen) < len(data.dev):
            self.dev = prepared(name, self.task, unseen, "score", tokenizer)
        with naming_task(name):
            self.encoded_train: Sequence[Encoded] = self.task.encode(self.train, tokenizer, labelled=True)
        require(self.encoded_train, f"Task {name!r} has only empty texts to train on. Give it others.")
        self.encoded_dev: Sequence[Encoded] = self.task.encode(self.dev, tokenizer, labelled=False)
        self.cut = sum(item.cut for item in [*self.encoded_train, *self.encoded_dev])
        self.drawn = 0
        self.compares_rows = task.compares_rows
        self._key = (seed, zlib.crc32(name.encode()))
        self._order = lru_cache(maxsize=1)(self._shuffle)

    def cache_features(self, model: MultiTaskModel) -> None:
        """For a frozen encoder. Examples that vary with each draw, or whose vectors would fill the memory, stay out."""
        size = 4 * model.encoder.width * sum(item.spans for item in [*self.encoded_train, *self.encoded_dev])
        if not self.task.augments and size <= MAX_CACHE_BYTES:
            self.encoded_train = FeatureCache(model, self.encoded_train, self._order(0))
            self.encoded_dev = FeatureCache(model, self.encoded_dev, np.arange(len(self.encoded_dev)))

    def __len__(self) -> int:
        """Each window of a long text counts as an example."""
        return len(self.encoded_train)

    def draw(self, count: int) -> list[Encoded]:
        """The next examples. None comes a second time before all have come once."""
        random = np.random.default_rng([*self._key, self.drawn, 1])
        places = (divmod(position, len(self)) for position in range(self.drawn, self.drawn + count))
        self.drawn += count
        return [self.task.augment(self.encoded_train[self._order(lap)[place]], random) for lap, place in places]

    def _shuffle(self, lap: int) -> NDArray[np.int64]:
        return np.random.default_rng([*self._key, lap]).permutation(len(self))


def fitted(name: str, task: Task, examples: Sequence[Example]) -> Task:
    checked = list(check_examples({name: task}, examples, "train"))
    require(checked, f"Task {name!r} has no training examples. Give it some, or leave it out of the data.")
    with naming_task(name):
        task = task.fit(checked)
        require(isinstance(task, Task), "fit must return the task: `self`, or a copy from dataclasses.replace.")
    return task
