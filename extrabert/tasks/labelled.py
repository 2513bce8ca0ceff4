"""What the kinds with a list of labels share."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from extrabert.data import limits
from extrabert.data.labels import in_given_order, label_key
from extrabert.errors import InputError, quote_list, quoted, require
from extrabert.tasks.task import Task


@dataclass(frozen=True)
class LabelledTask(Task):
    """A task with an output for each of its `labels`, which are strings, numbers or booleans."""

    labels: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            hasattr(self.labels, "__len__") and not isinstance(self.labels, str),
            f"labels must list the classes, as in ['no', 'yes'] or range(5), not {quoted(self.labels)}.",
        )
        labels = tuple(each.item() if isinstance(each, np.generic) else each for each in in_given_order(self.labels))
        require(all(isinstance(label, str | int | float) for label in labels), "Labels must be strings or numbers.")
        require(len(set(labels)) == len(labels), f"Each label must be listed once, but got: {quote_list(labels)}.")
        found = quote_list(labels) or "none"
        require(len(labels) >= 2, f"{type(self).__name__} needs at least two labels, but got: {found}.")
        require(
            len(labels) <= limits.CLASSES,
            f"{len(labels):,} labels are more than the limit of {limits.CLASSES:,}. Check the column of labels.",
        )
        object.__setattr__(self, "labels", labels)

    @property
    def outputs(self) -> int:
        return len(self.labels)

    def index(self, label: Any) -> int:
        """A label's index in `labels`."""
        if type(label).__hash__ is not None and label in self._index_of:
            return self._index_of[label]
        # Another file may spell the same class "Billing" or "3".
        if len(alike := self._indices_like.get(label_key(label), [])) == 1:
            return alike[0]
        raise InputError(
            f"its label {quoted(label)} is not among the task's: {quote_list(self.labels)}. "
            "Correct it, or add it to the task's labels."
        )

    def labels_in(self, label: Any) -> Iterable[Hashable]:
        """The several labels that one example has, each of which must stay in training somewhere."""
        return label if is_list_of_labels(label) else ()

    def serving_notes(self) -> dict[str, Any]:
        return {"labels": list(self.labels)}

    @cached_property
    def _indices_like(self) -> dict[Any, list[int]]:
        indices: dict[Any, list[int]] = {}
        for index, label in enumerate(self.labels):
            indices.setdefault(label_key(label), []).append(index)
        return indices

    @cached_property
    def _index_of(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.labels)}


def in_order(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def is_list_of_labels(label: Any) -> bool:
    is_collection = isinstance(label, list | tuple | set | frozenset | np.ndarray)
    return is_collection and all(isinstance(part, str | int | float | np.generic) for part in label)
