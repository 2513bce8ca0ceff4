"""Sequences of examples, and a data set's train, dev and test parts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

from extrabert.data.example import Example
from extrabert.data.labels import classes_of, label_key, match_spellings
from extrabert.data.reading import ColumnNames, Reading


class Split(Sequence[Example]):
    """A read-only sequence of examples that slices and adds like a list.

    Attributes:
        skipped: How many rows of the source were left out, because they lack a label or a text.
        notes: What the reader left out, merged or decided, in words.
        columns: The names of the columns that were read, by role: "text", "text_pair", "label" and "id".
        task: What the source says about its task, for `train`: its "kind" and any of its arguments.
        reading: Those columns and the reader's options. A task that trains on this split remembers them.
    """

    def __init__(
        self,
        examples: Iterable[Example] = (),
        skipped: int = 0,
        notes: Iterable[str] = (),
        columns: ColumnNames | None = None,
        task: Mapping[str, Any] | None = None,
        *,
        reading: Reading | None = None,
    ) -> None:
        self._examples = examples if isinstance(examples, Sequence) else list(examples)
        self.skipped = skipped
        self.notes = tuple(notes)
        self.task = dict(task or {})
        self.reading = reading or Reading(dict(columns or {}))

    @property
    def columns(self) -> ColumnNames:
        return self.reading.columns

    def __len__(self) -> int:
        return len(self._examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self._examples)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Split": ...
    def __getitem__(self, index: int | slice) -> "Example | Split":
        if isinstance(index, slice):
            return Split(self._examples[index], task=self.task, reading=self.reading)
        return self._examples[index]

    def __add__(self, other: Sequence[Example]) -> "Split":
        added = other if isinstance(other, Split) else Split(other)
        notes, task = self.notes + added.notes, self.task or added.task
        # Reading merges the spellings of a label within one file, so two files may still differ.
        has_classes = self.columns and added.columns and task.get("kind") != "question_answering"
        more = match_spellings(added, like=self) if has_classes else added
        if "labels" in task:
            # The other file may have classes that the first one's list lacks.
            task = task | {"labels": _with_others(task["labels"], [*self, *more])}
        missing = tuple(dict.fromkeys([*self.reading.missing, *added.reading.missing]))
        reading = replace(added.reading if self.reading == Reading() else self.reading, missing=missing)
        return Split([*self, *more], self.skipped + added.skipped, notes, task=task, reading=reading)

    def __radd__(self, other: Sequence[Example]) -> "Split":
        return Split(other) + self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<Split of {len(self):,} examples" + (f", {self.skipped:,} rows left out>" if self.skipped else ">")


def _with_others(labels: Sequence[Any], examples: Iterable[Example]) -> list[Any]:
    known = set(map(label_key, labels))
    found = dict.fromkeys(label for example in examples for label in classes_of(example))
    return [*labels, *(label for label in found if label_key(label) not in known)]


@dataclass(frozen=True)
class Splits:
    """A data set. A part that it lacks is empty. `labels` is in class order, and empty for scores.

    `task` is as for a `Split`.
    """

    train: Sequence[Example]
    dev: Sequence[Example] = field(default_factory=Split)
    test: Sequence[Example] = field(default_factory=Split)
    labels: tuple[Any, ...] = ()
    task: Mapping[str, Any] = field(default_factory=dict)
