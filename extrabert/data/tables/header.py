"""Find the table in a grid of cells: its title, its header and its width."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from statistics import median_low
from typing import Any

from extrabert.data.cells import as_text, is_blank, normalise
from extrabert.data.reading import Reading
from extrabert.data.tables.table import LAYOUTS_READ, SAMPLE_ROWS, NumberedRow, Table
from extrabert.errors import InputError, quote_list, require

TITLE_ROWS = 30
FORMATS = ("conll", "conllu", "documents", "lines")


@dataclass(frozen=True)
class Layout:
    """What the caller knows about a grid before it is read.

    Attributes:
        header_score: 2 for a row that surely is the header, 1 for one with a usual name of the texts' column, else 0.
        by_position: Columns are chosen by position, so there is no header unless the first row plainly is one.
        long_rows: Cells past the usual width are ignored instead of refused.
        format: One of `FORMATS`, for a file that is no grid at all.
        may_be_prose: A text file without a header is documents.
        earlier: The options of related files, for what this one leaves open.
    """

    header_score: Callable[[list[Any]], int]
    by_position: bool = False
    long_rows: bool = False
    format: str | None = None
    may_be_prose: bool = False
    earlier: Reading = field(default_factory=Reading)

    def is_header(self, cells: list[Any]) -> bool:
        return self.header_score(cells) > 0


def from_grid(name: str, grid: Iterator[NumberedRow], layout: Layout, separator: str | None = None) -> Table:
    """Read a sheet, or with a `separator` a delimited file, whose rows must then all be as wide as the header."""
    unit = "line" if separator else "row"
    filled = (row for row in grid if not all(map(is_blank, row[1])))
    first = list(islice(filled, SAMPLE_ROWS))
    require(first, f"{name} is empty. Give a file with a header and at least one row.")
    start = _first_table_row(first, layout)
    top_number, top = first[start]
    headed = not layout.by_position or layout.is_header(top)
    notes = []
    if start and headed and _are_data(first[:start], first[start:]):
        notes.append(f"{name}: took {unit} {top_number} as the header, and the rows above it as data.")
        first, start = [first[start], *first[:start], *first[start + 1 :]], 0
    elif start:
        notes.append(f"{name}: skipped the title above {unit} {top_number}.")
    if headed and layout.by_position:
        notes.append(f"{name}: took {unit} {top_number} as the header.")

    body = [cells for _, cells in first[start + headed :]]
    used = [_used_width(cells) for cells in body if len(cells) <= len(top)] or [0]
    # Stray separators at the ends of lines make no column, but an unnamed one that is mostly filled does.
    width = max(_used_width(top), median_low(used) if headed else max(used)) if separator else len(top)
    # Empty fields at the end are harmless where they are the rule. In one row, they betray an unquoted separator.
    lengths = {len(top), *(length for length, count in Counter(map(len, body)).items() if count > 1)}
    header = [as_text(cell) for cell in top[:width]] if headed else []

    # A text that a spreadsheet once split at its commas spills to the right. Only in the last column does that leave
    # the other cells as they were.
    words = [sum(len(as_text(cells[at]).split()) for cells in body if at < len(cells)) for at in range(width)]
    may_spill = headed and words[-1] == max(words) >= 3 * len(body)

    def checked() -> Iterator[NumberedRow]:
        spilled: list[NumberedRow] = []
        for number, cells in chain(first[start + headed :], filled):
            if len(cells) != width:
                harmless = layout.long_rows or (len(cells) in lengths and _used_width(cells) <= width)
                if not harmless and may_spill and len(cells) == len(top):
                    spilled.append((number, [as_text(cell) for cell in cells[width:] if not is_blank(cell)]))
                elif len(cells) < width or not harmless:
                    raise InputError(
                        f"{name}, {unit} {number}: {len(cells)} field(s) where the table has {width}. Add the missing "
                        "fields, or put quotes around any text that holds the separator or a line break."
                        + f" {LAYOUTS_READ}"
                        * (not layout.by_position and not layout.is_header(top))
                    )
                cells = cells[:width]
            if header and as_text(cells[0]) == header[0] and list(map(as_text, cells)) == header:
                notes.append(f"{name}, {unit} {number}: skipped a repeat of the header.")
            else:
                yield number, cells
        if spilled:
            notes.append(
                f"{name}: did not read what {len(spilled):,} row(s) have in unnamed columns, first at {unit} "
                f"{spilled[0][0]}: {quote_list(spilled[0][1])}. If that belongs to the text, move it there."
            )

    table = Table(name, header, checked(), unit, separator if width > 1 else None, notes, has_title=start > 0)
    table.header_number = top_number if headed else None
    return table


def _are_data(above: list[NumberedRow], from_header: list[NumberedRow]) -> bool:
    """Sorting a file moves its header down. The rows above it then fill the table, and have its labels."""
    width = _used_width(from_header[0][1])
    fill = all(_used_width(cells) == width > 1 and len(cells) == len(from_header[0][1]) for _, cells in above)
    return fill and any(_holds_a_value(cells, from_header[1:]) for _, cells in above)


def _first_table_row(rows: list[NumberedRow], layout: Layout) -> int:
    """Skip a title: whatever is above a row that names the columns, or else the rows at the top with one cell."""
    counts = [sum(not is_blank(cell) for cell in cells) for _, cells in rows]
    usual_length = _usual(len(cells) for _, cells in rows)
    lone_cells = next(index for index, count in enumerate(counts) if count >= min(2, _usual(counts)))

    def set_off(index: int) -> bool:
        return index == 0 or rows[index][0] > rows[index - 1][0] + 1

    def could_head(index: int) -> bool:
        cells = rows[index][1]
        fills_the_table = counts[index] > 1 or len(cells) >= usual_length
        is_sure = index <= lone_cells or layout.header_score(cells) == 2
        return fills_the_table and (is_sure or not _holds_a_value(cells, rows[index:]))

    named = [at for at, (_, cells) in enumerate(rows[:TITLE_ROWS]) if layout.is_header(cells) and could_head(at)]
    sure = [index for index in named if layout.header_score(rows[index][1]) == 2]
    likely = [index for index in named if set_off(index) or max(counts[:index]) < counts[index]]
    likely += [index for index in named if _are_data(rows[:index], rows[index:])]
    if sure or likely:
        return (sure or likely)[0]
    # Without a header, a row of the table's width with one cell filled is data that lacks its label.
    is_data = layout.by_position and len(rows[0][1]) == usual_length and not set_off(lone_cells)
    return 0 if is_data else lone_cells


def _holds_a_value(cells: list[Any], rows: list[NumberedRow]) -> bool:
    """A row of data can hold a word like "question" too. Then one of its cells comes again in its column."""
    own = {(at, normalise(as_text(cell))) for at, cell in enumerate(cells) if not is_blank(cell)}
    below = (other for _, other in rows if other != cells)
    return any(own.intersection(enumerate(normalise(as_text(cell)) for cell in other)) for other in below)


def _usual(values: Iterable[int]) -> int:
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value))


def _used_width(cells: list[Any]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if not is_blank(cell)), default=0)
