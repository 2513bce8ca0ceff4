"""xlsx. Every string is stored as text, so that none becomes a formula, a link or a number."""

import datetime
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from extrabert.data.tables.table import Table, WrittenNumber
from extrabert.data.writing.cells import Grid, Rows, as_json, encodable
from extrabert.errors import importing_extra, require

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_576, 16_384, 32_767
# A spreadsheet keeps 15 digits of a number.
_LARGEST_EXACT = 10**15
_FORMATS = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd", datetime.time: "hh:mm:ss"}


@contextmanager
def workbook_writer(table: Table, path: Path) -> Iterator[Callable[[Rows], None]]:
    with importing_extra("xlsx"):
        import xlsxwriter

    # Rows go to temporary files as they come. Those lie beside the result, so that they are no less private.
    with (
        tempfile.TemporaryDirectory(prefix=path.name, dir=path.parent) as scratch,
        xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as workbook,
    ):
        sheet, grid, written = workbook.add_worksheet(), Grid(table), 0
        formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _FORMATS.items()}

        def write_cell(column: int, cell: Any) -> None:
            if isinstance(cell, bool):
                sheet.write_boolean(written, column, cell)
            elif _is_exact_number(cell):
                sheet.write_number(written, column, cell)
            elif type(cell) in formats and not getattr(cell, "tzinfo", None) and getattr(cell, "year", 1901) > 1900:
                sheet.write_datetime(written, column, cell, formats[type(cell)])
            elif text := _as_text(cell):
                require(
                    len(text) <= _MAX_CHARACTERS,
                    f"{table.name}: the cell in {grid.names[column]!r} of row {written:,} has over "
                    f"{_MAX_CHARACTERS:,} characters, which xlsx cannot hold. Write .csv or .parquet instead.",
                )
                _write_text(sheet, written, column, text)

        def write(rows: Rows) -> None:
            nonlocal written
            lines = grid.lines(rows)
            require(
                written + len(lines) < _MAX_ROWS + bool(written) and len(grid.names) <= _MAX_COLUMNS,
                f"{table.name} has more rows or columns than xlsx can hold. Write .csv or .parquet instead.",
            )
            for line in lines if written else [grid.names, *lines]:
                for column, cell in enumerate(line):
                    write_cell(column, cell)
                written += 1

        yield write


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup of rich text, and copy it into the file unescaped.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def _is_exact_number(cell: Any) -> bool:
    if isinstance(cell, WrittenNumber):
        return sum(map(str.isdigit, cell.spelling)) <= 15 and math.isfinite(cell)
    return math.isfinite(cell) if isinstance(cell, float) else isinstance(cell, int) and abs(cell) < _LARGEST_EXACT


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | dict | WrittenNumber):
        return encodable(as_json(cell))
    return "" if cell is None or cell != cell else encodable(str(cell))
