"""Rows under a header: what every file format is turned into."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from extrabert.data.cells import ABSENT, is_blank, normalise
from extrabert.errors import InputError, require

NumberedRow = tuple[int, list[Any]]
"""A row's number in its source, and its cells."""

SAMPLE_ROWS = 200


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
        unit: What a row's number counts.
        separator: Between the fields of a delimited file.
        from_spreadsheet: The file is a workbook, or is encoded as only spreadsheets do it.
        roles: The columns that the format itself makes the "text" or the "label".
        task: What the format says about the task, as in `Split.task`.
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
    task: dict[str, Any] = field(default_factory=dict)
    sample: list[NumberedRow] = field(init=False)

    def __post_init__(self) -> None:
        self.sample = list(islice(self.rows, SAMPLE_ROWS))
        for _, cells in self.sample:
            cells += [ABSENT] * (len(self.header) - len(cells))
        self.rows = chain(self.sample, self.rows)

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0][1])

    def filled(self, at: int | None) -> list[Any]:
        """The sample's cells of a column that are not blank."""
        return [] if at is None else [cells[at] for _, cells in self.sample if not is_blank(cells[at])]

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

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
