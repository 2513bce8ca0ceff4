"""Rows under a header: what every file format is turned into."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Self

from extrabert.data.cells import ABSENT, is_blank, normalise
from extrabert.errors import InputError, require

NumberedRow = tuple[int, list[Any]]
"""A row's number in its source, and its cells."""

SAMPLE_ROWS = 200
LAYOUTS_READ = (
    "The layouts that are read are: a table with a column of texts (CSV, TSV, JSON, JSON Lines, Parquet or a "
    "workbook), CoNLL, CoNLL-U, SQuAD, fastText, exports of Label Studio, Prodigy and doccano, and a folder for each "
    "class. Convert any other to one of these."
)


class WrittenNumber(float):
    """A number from JSON that a float would write otherwise, such as 1.50 or 1e400, with its own spelling."""

    spelling: str

    @classmethod
    def parse(cls, spelling: str) -> float:
        if repr(plain := float(spelling)) == spelling:
            return plain
        number = cls(spelling)
        number.spelling = spelling
        return number


class RecordCells(list[Any]):
    """A row's cells, with the record that they came from, whose keys keep their own order and spelling."""

    record: Mapping[Any, Any]


@dataclass
class Table:
    """Rows that are read as they are asked for, once.

    Attributes:
        header: The columns' names. It is empty when the file has no header, and grows when a record has a new key.
        sample: The first rows, from which columns are recognised. `rows` gives them too.
        header_number: The header's own row, in a grid.
        unit: What a row's number counts.
        separator: Between the fields of a delimited file.
        from_spreadsheet: The file is a workbook, or is encoded as only spreadsheets do it.
        roles: The columns that the format itself makes the "text" or the "label".
        is_one_task: The format has no labels but those in `roles`, so no other column is taken for them.
        task: What the format says about the task, as in `Split.task`.
        label_columns: Those that this copy is read for, where the table has several tasks. Notes on labels name them.
        types: The columns' Arrow types, for a format that stores them.
    """

    name: str
    header: list[str]
    rows: Iterator[NumberedRow]
    unit: str = "line"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    has_title: bool = False
    is_json: bool = False
    from_spreadsheet: bool = False
    roles: dict[str, str] = field(default_factory=dict)
    is_one_task: bool = False
    task: dict[str, Any] = field(default_factory=dict)
    header_number: int | None = None
    label_columns: str = ""
    types: list[Any] = field(default_factory=list)
    sample: list[NumberedRow] = field(init=False)

    def __post_init__(self) -> None:
        self.sample = list(islice(self.rows, SAMPLE_ROWS))
        for _, cells in self.sample:
            cells += [ABSENT] * (len(self.header) - len(cells))
        self.rows = chain(self.sample, self.rows)

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0][1])

    @property
    def in_header(self) -> str:
        return "" if self.header_number is None else f" in {self.unit} {self.header_number}"

    def name_of(self, at: int) -> str:
        return self.header[at] if self.header else f"column {at}"

    def copies(self, count: int) -> list[Self]:
        """To read the rows several times. Each copy has its own notes and task."""
        if count == 1:
            return [self]
        rows = list(self.rows)
        for _, cells in rows:
            cells += [ABSENT] * (len(self.header) - len(cells))
        copies = [copy.copy(self) for _ in range(count)]
        for table in copies:
            table.rows, table.notes, table.task = iter(rows), list(self.notes), dict(self.task)
        return copies

    def filled(self, at: int) -> list[Any]:
        """The sample's cells of a column that are not blank."""
        return [cells[at] for _, cells in self.sample if not is_blank(cells[at])]

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def note_on_labels(self, text: str) -> None:
        self.note(f"for {self.label_columns}, {text}" if self.label_columns else text)

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def from_records(name: str, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    """Make a table of numbered dicts. Keys that differ only in case or spacing between records are one column."""
    header: list[str] = []
    position_of: dict[Any, int] = {}

    def place_key(key: Any, record: Mapping[Any, Any]) -> int:
        taken = {position_of[other] for other in record if other in position_of}
        alike = [at for at, known in enumerate(header) if normalise(known) == normalise(str(key)) and at not in taken]
        if not alike:
            header.append(str(key))
        return alike[0] if alike else len(header) - 1

    def rows() -> Iterator[NumberedRow]:
        for number, record in records:
            if not isinstance(record, Mapping):
                raise InputError(f'{name}, {unit} {number}: expected an object like {{"text": ..., "label": ...}}.')
            for key in record:
                if key not in position_of:
                    position_of[key] = place_key(key, record)
            cells = RecordCells([ABSENT] * len(header))
            cells.record = record
            for key, value in record.items():
                cells[position_of[key]] = value
            yield number, cells

    table = Table(name, header, rows(), unit)
    require(header, f"{name} is empty. Give at least one record.")
    return table
