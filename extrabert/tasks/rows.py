"""Rows: the examples of several tasks that have the same tokens, which the encoder then reads once for all."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from extrabert.tasks.task import Encoded

Row = Mapping[str, Encoded]
"""One row of a table, as each of the tasks that it has a label for encodes it."""

_NO_EXAMPLE = -1


class Rows(Sequence[Row]):
    """Each task's examples, with those of equal tokens side by side. A text that a task repeats has several rows."""

    def __init__(self, examples: Mapping[str, Sequence[Encoded]]) -> None:
        self._examples = examples
        row_of: dict[Hashable, int] = {}
        self._rows_by_task = {
            name: np.array([row_of.setdefault(key, len(row_of)) for key in _keys(items)], int)
            if len(examples) > 1
            else np.arange(len(items))
            for name, items in examples.items()
        }
        count = max([len(row_of), *map(len, examples.values())])
        self._example_indices = np.full((count, len(examples)), _NO_EXAMPLE)
        for column, rows in enumerate(self._rows_by_task.values()):
            self._example_indices[rows, column] = np.arange(len(rows))

    def __len__(self) -> int:
        return len(self._example_indices)

    def __getitem__(self, index: Any) -> Any:
        places = zip(self._examples.items(), self._example_indices[index].tolist(), strict=True)
        return {name: items[at] for (name, items), at in places if at != _NO_EXAMPLE}

    def by_example(self, results: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
        """From each row's results to each task's, in the order of its examples."""
        return {name: [results[row][name] for row in rows.tolist()] for name, rows in self._rows_by_task.items()}


def group_by_shared_texts(examples: Mapping[str, Sequence[Encoded]]) -> list[list[str]]:
    """A task joins larger ones that have at least half of its examples. A few texts in common are just chance."""
    if len(examples) < 2:
        return [[name] for name in examples]
    groups: list[tuple[set[str], set[Hashable]]] = []
    for name in sorted(examples, key=lambda name: -len(examples[name])):
        keys = set(_keys(examples[name]))
        for members, known in groups:
            if 2 * len(keys & known) >= len(keys):
                members.add(name)
                known |= keys
                break
        else:
            groups.append(({name}, keys))
    return [[name for name in examples if name in members] for members, _ in groups]


def rows_by_group(examples: Mapping[str, Sequence[Encoded]]) -> list[Rows]:
    """Tasks with other texts stay apart, so that their batches, and so their rounding, are as when each is alone."""
    return [Rows({name: examples[name] for name in group}) for group in group_by_shared_texts(examples)]


def length_of(row: Row) -> int:
    return max([item.length for item in row.values()])


def by_task(rows: Iterable[Row]) -> dict[str, list[Encoded]]:
    items: dict[str, list[Encoded]] = {}
    for row in rows:
        for name, item in row.items():
            items.setdefault(name, []).append(item)
    return items


def _keys(items: Iterable[Encoded]) -> Iterator[Hashable]:
    """An example's tokens, and how often the task has had them so far."""
    seen: Counter[Hashable] = Counter()
    for item in items:
        tokens = tuple([sequence.ids.tobytes() for sequence in item.sequences])
        seen[tokens] += 1
        yield tokens, seen[tokens]
