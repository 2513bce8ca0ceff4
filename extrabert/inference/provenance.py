"""What a model remembers of a task's data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from extrabert.data import Example, Reading, Split, Splits
from extrabert.data.cells import alphanumeric
from extrabert.data.example import as_examples
from extrabert.data.formats.frames import is_table
from extrabert.data.labels import label_key
from extrabert.data.learnt_rows import LearntRows, row_keys
from extrabert.data.request import Request, read_requests
from extrabert.data.tables.column_names import names_labels
from extrabert.errors import require
from extrabert.inference.examples import Data, as_splits
from extrabert.log import logger
from extrabert.tasks import Task


@dataclass(frozen=True)
class Provenance:
    """One task's record. It holds no text.

    Attributes:
        reading: How the task's file was read.
        learnt_rows: The rows that only its head has learnt, under a frozen encoder.
    """

    reading: Reading = field(default_factory=Reading)
    learnt_rows: LearntRows = field(default_factory=LearntRows)

    def to_json(self) -> dict[str, Any]:
        return {"reading": asdict(self.reading), "learnt_rows": self.learnt_rows.to_json()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(Reading.from_json(stored["reading"]), LearntRows.from_json(stored["learnt_rows"]))


def reading_options(task: Task, provenance: Provenance) -> dict[str, Any]:
    """The arguments of `read` for a trained task's file. Its own separator comes before those of its kind."""
    options = task.reading_options() | {"like": provenance.reading}
    return options | {"label_separator": separator} if (separator := provenance.reading.label_separator) else options


def labelled_for(name: str, examples: Sequence[Any], provenance: Mapping[str, Provenance]) -> Sequence[Any]:
    """Apply the task's own `missing` labels, and check the label column, however the examples were read."""
    if name not in provenance:
        return examples
    if isinstance(examples, Split):
        require_own_label_column(name, examples, provenance)
    missing = set(map(label_key, provenance[name].reading.missing))
    if not missing:
        return examples
    every = list(as_examples(examples))
    kept = [example for example in every if not _is_one_of(example.label, missing)]
    if left_out := len(every) - len(kept):
        message = f"Task {name!r}: left out {left_out:,} examples whose labels meant none in its training data."
        logger.warning(message)
    if not isinstance(examples, Split):
        return kept
    marks = tuple(dict.fromkeys([*provenance[name].reading.missing, *examples.reading.missing]))
    reading = replace(examples.reading, missing=marks)
    return Split(kept, examples.skipped + left_out, examples.notes, task=examples.task, reading=reading)


def report_learnt_rows(name: str, examples: Sequence[Example], labelled: bool, records: Sequence[LearntRows]) -> None:
    if records := [record for record in records if record != LearntRows()]:
        keys = row_keys(examples, labelled=labelled)
        if count := sum(record.estimate_learnt(keys) for record in records):
            logger.warning(f"Task {name!r}: the model was trained on about {count:,} of these {len(keys):,} examples.")


def splits_for(name: str, data: Data, dev: Data | None, provenance: Mapping[str, Provenance]) -> Splits:
    like = provenance[name].reading if name in provenance else None
    data = _read(name, data, like) if is_table(data) else data
    if is_table(dev):
        dev = _read(name, dev, getattr(getattr(data, "train", data), "reading", like))
    given = as_splits(name, data, dev)
    train, dev = (labelled_for(name, part, provenance) for part in (given.train, given.dev))
    return replace(given, train=train, dev=dev)


def _read(name: str, table: Any, like: Reading | None) -> Splits:
    return read_requests(table, {name: Request(likely_label=name, like=like, split=None)})[name]


def require_own_label_column(name: str, examples: Split, provenance: Mapping[str, Provenance]) -> None:
    """Numbers and booleans fit many tasks, so a column of them is not taken merely for being the only one left."""
    column, own = (", ".join(reading.names("label")) for reading in (examples.reading, provenance[name].reading))
    if not (column and own and examples.reading.label_guessed):
        return
    if alphanumeric(column) in (alphanumeric(own), alphanumeric(name)):
        return
    names = {task: (task, ", ".join(each.reading.names("label"))) for task, each in provenance.items()}
    owners = [task for task in names if alphanumeric(column) in map(alphanumeric, names[task])]
    is_plain = names_labels(column) or any(isinstance(example.label, str | list) for example in examples)
    require(
        is_plain and not owners,
        f"The task {name!r} was trained on the column {own!r}, and this table has only {column!r}"
        f"{f', which is that of {owners[0]!r}' if owners else ''}. If that is right, name it with label=.",
    )


def _is_one_of(label: Any, keys: set[Any]) -> bool:
    return isinstance(label, str | int | float) and label_key(label) in keys
