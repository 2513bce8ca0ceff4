"""Rows under a header: what every file format is turned into."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from extrabert.errors import InputError, require

Row = tuple[int, list[Any]]
"""A row's number in its source, and its cells."""

SAMPLE_ROWS = 200
ABSENT = type("Absent", (), {"__repr__": lambda self: "absent"})()
"""The cell for a key that a record does not have, which differs from null when the record is written back."""


@dataclass
class Table:
    """Rows that are read as they are asked for, once.

    Attributes:
        header: The columns' names. It is empty when the file has no header, and grows when a record has a new key.
        sample: The first rows, from which columns are recognised. `rows` gives them too.
        unit: What a row's number counts.
        separator: Between the fields of a delimited file.
        from_spreadsheet: The file is a workbook, or is encoded as only spreadsheets do it.
    """

    name: str
    header: list[str]
    rows: Iterator[Row]
    unit: str = "line"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    is_json: bool = False
    from_spreadsheet: bool = False
    sample: list[Row] = field(init=False)

    def __post_init__(self) -> None:
        self.sample = list(islice(self.rows, SAMPLE_ROWS))
        for _, cells in self.sample:
            cells += [ABSENT] * (len(self.header) - len(cells))
        self.rows = chain(self.sample, self.rows)

    @property
    def width(self) -> int:
        return len(self.header or self.sample[0][1])

    def place(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


@dataclass(frozen=True)
class Layout:
    """What the caller knows about a grid of cells before it is read.

    Attributes:
        headerness: 2 for a row that surely is the header, 1 for one with a usual name of the texts' column, else 0.
        by_position: Columns are chosen by position, so there is no header unless the first row plainly is one.
        long_rows: Cells past the usual width are ignored instead of refused.
        plain_lines: It is no grid at all: each line is one text.
    """

    headerness: Callable[[list[Any]], int]
    by_position: bool = False
    long_rows: bool = False
    plain_lines: bool = False

    def is_header(self, cells: list[Any]) -> bool:
        return self.headerness(cells) > 0


def from_grid(name: str, grid: Iterator[Row], layout: Layout, unit: str, separator: str | None = None) -> Table:
    """Find the header among a file's or a sheet's first rows, and hold the later rows to its width."""
    filled = (row for row in grid if (any(row[1]) and not all(map(is_blank, row[1]))) or 0 in row[1])
    first = list(islice(filled, SAMPLE_ROWS))
    require(first, f"{name} is empty. Give a file with a header and at least one row.")
    start = _first_table_row(first, layout)
    notes = [f"{name}: skipped the title above {unit} {first[start][0]}."] if start else []
    top = first[start][1]
    headed = not layout.by_position or layout.headerness(top) >= min(2, len(top))
    # Stray separators at the ends of lines make no columns, but an unnamed column with values does.
    width = max(_used_width(cells) for _, cells in first[start:] if len(cells) <= len(top))
    header = [as_text(cell) for cell in top[:width]] if headed else []

    def checked() -> Iterator[Row]:
        for number, cells in chain(first[start + headed :], filled):
            if len(cells) != width:
                if len(cells) < width or (_used_width(cells) > width and not layout.long_rows):
                    raise InputError(
                        f"{name}, {unit} {number}: {len(cells)} field(s) where the table has {width}. Add the missing "
                        "fields, or put quotes around any text that holds the separator or a line break."
                    )
                cells = cells[:width]
            if cells == header:
                notes.append(f"{name}, {unit} {number}: skipped a repeat of the header.")
            else:
                yield number, cells

    return Table(name, header, checked(), unit, separator if width > 1 else None, notes)


def from_records(name: str, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    """Make a table of numbered dicts. Keys that differ only in case or spacing between records are one column."""
    header: list[str] = []
    position_of: dict[Any, int] = {}

    def place_key(key: Any, record: Mapping[Any, Any]) -> int:
        taken = {position_of[other] for other in record if other in position_of}
        alike = [at for at, known in enumerate(header) if fold(known) == fold(str(key)) and at not in taken]
        if not alike:
            header.append(str(key))
        return alike[0] if alike else len(header) - 1

    def rows() -> Iterator[Row]:
        for number, record in records:
            if not isinstance(record, Mapping):
                raise InputError(f'{name}, {unit} {number}: expected an object like {{"text": ..., "label": ...}}.')
            for key in record:
                if key not in position_of:
                    position_of[key] = place_key(key, record)
            cells = [ABSENT] * len(header)
            for key, value in record.items():
                cells[position_of[key]] = value
            yield number, cells

    table = Table(name, header, rows(), unit)
    require(header, f"{name} is empty. Give at least one record.")
    return table


def fold(name: str) -> str:
    """What is left of a name or label when letter case and stray spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", re.sub("[\u200b\ufeff]", "", name)).casefold().split())


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is ABSENT or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Any) -> str:
    """A cell as it shows: a spreadsheet keeps the 7 that a user typed as 7.0."""
    if isinstance(cell, str):
        return cell.strip()
    if is_blank(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _first_table_row(rows: list[Row], layout: Layout) -> int:
    """Skip a title: rows at the top that are emptier than the table's, or that an empty row parts from its header."""
    counts = [sum(not is_blank(cell) for cell in cells) for _, cells in rows]
    for index, (number, cells) in enumerate(rows[:30]):
        if layout.is_header(cells) and (counts[index] > 1 or len(cells) >= _usual(len(row[1]) for row in rows)):
            set_off = index == 0 or max(counts[:index]) < counts[index] or number > rows[index - 1][0] + 1
            if set_off or (layout.headerness(cells) == 2 and not layout.by_position):
                return index
            break
    least = min(2, _usual(counts))
    return next(index for index, count in enumerate(counts) if count >= least)


def _usual(values: Iterable[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _used_width(cells: list[Any]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if not is_blank(cell)), default=0)
