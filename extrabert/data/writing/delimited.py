"""CSV and TSV."""

import csv
from typing import IO, Any

from extrabert.data.cells import as_text
from extrabert.data.labels import looks_numeric
from extrabert.data.tables.table import Table, WrittenNumber
from extrabert.data.writing.cells import Grid, Rows, as_json


class Delimited:
    def __init__(self, table: Table, stream: IO[str], separator: str) -> None:
        self.grid, self.stream, self.separator = Grid(table), stream, separator
        self.writer = csv.writer(stream, delimiter=separator, lineterminator="\r\n")
        self.header_is_due = bool(table.header)

    def write(self, rows: Rows) -> None:
        local = [(cells, {name: self._with_local_decimals(v) for name, v in added.items()}) for cells, added in rows]
        lines = self.grid.lines(local)
        if self.header_is_due:
            header = self.grid.table.header
            lines.insert(0, [*header, *self.grid.names[len(header) :]])
            self.header_is_due = False
        self.writer.writerows(map(_as_inert_text, line) for line in lines)
        self.stream.flush()

    def _with_local_decimals(self, value: Any) -> Any:
        """A spreadsheet that separates with semicolons would read 0.987 as 987."""
        return str(value).replace(".", ",") if self.separator == ";" and isinstance(value, float) else value


def _as_inert_text(cell: Any) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        return as_json(cell)
    if isinstance(cell, WrittenNumber):
        return cell.spelling
    text = cell if isinstance(cell, str) else as_text(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not looks_numeric(text) else text
