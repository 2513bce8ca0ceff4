"""Keeps rows that the weights have learnt, in this run or an earlier one, out of the dev scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example, Splits
from extrabert.data.learnt_rows import Keys, LearntRows, row_keys
from extrabert.inference.provenance import Provenance
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Task


class RunRows:
    """A run's rows, beside what the encoder and each task's head have learnt before it."""

    def __init__(
        self,
        data: Mapping[str, Splits],
        tasks: Mapping[str, Task],
        encoder: LearntRows,
        provenance: Mapping[str, Provenance],
    ) -> None:
        self._data, self._labelled = data, {name: tasks[name].needs_labels for name in data}
        self._encoder, self._provenance = encoder, {name: provenance.get(name, Provenance()) for name in data}
        self.are_old_files: set[str] = set()
        """The tasks whose training rows a model of format 1 was trained on."""
        for name, splits in data.items() if encoder.is_from_format_1 else ():
            for rows in filter(encoder.is_old_file, (splits.train, splits.dev)):
                keys, is_dev = row_keys(rows, labelled=self._labelled[name]), encoder.are_old_dev(rows)
                self._encoder = self._encoder.adding(keys[~is_dev], keys[is_dev]).without_old_dev(rows)
                if rows is splits.train or is_dev.all():
                    self.are_old_files.add(name)
        self.unrecorded_tasks = encoder.unrecorded_tasks - self.are_old_files

    def learnt_earlier(self, name: str, examples: Sequence[Example]) -> NDArray[np.bool_]:
        """True for each row that an earlier run learnt, and for a few false positives."""
        records = [self._encoder, self._provenance[name].learnt_rows]
        if records == [LearntRows()] * 2:
            return np.zeros(len(examples), bool)
        keys = row_keys(examples, labelled=self._labelled[name])
        return records[0].may_include(keys) | records[1].may_include(keys)

    def unlearnt_dev(self, name: str) -> tuple[list[Example], int, int]:
        """The dev rows to score. Also how many others this run trains on, and how many more may be learnt already."""
        dev = self._data[name].dev
        if not dev:
            return [], 0, 0
        in_training = np.isin(self._dev_keys[name], np.concatenate(list(self._train_keys.values())))
        earlier = self.learnt_earlier(name, dev) & ~in_training
        return list(compress(dev, ~(in_training | earlier))), int(in_training.sum()), int(earlier.sum())

    def remember_in(self, model: MultiTaskModel) -> None:
        """Record the training rows with the weights that are about to learn them."""
        encoder, dev_keys = self._encoder, np.concatenate(list(self._dev_keys.values()))
        if not model.encoder.frozen:
            encoder = encoder.adding(np.concatenate(list(self._train_keys.values())), dev_keys)
        model.encoder.learnt_rows = replace(encoder, unrecorded_tasks=self.unrecorded_tasks)
        for name, before in self._provenance.items():
            own = self._train_keys[name][~encoder.may_include(self._train_keys[name])]
            learnt_rows = before.learnt_rows.adding(own, dev_keys)
            model.provenance[name] = replace(before, learnt_rows=learnt_rows)

    @cached_property
    def _train_keys(self) -> dict[str, Keys]:
        return {n: row_keys(part.train, labelled=self._labelled[n], with_sides=True) for n, part in self._data.items()}

    @cached_property
    def _dev_keys(self) -> dict[str, Keys]:
        return {name: row_keys(part.dev, labelled=self._labelled[name]) for name, part in self._data.items()}
