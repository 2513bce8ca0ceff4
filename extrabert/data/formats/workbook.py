"""Workbooks: xlsx, xlsb, xls and ods."""

import re
import zipfile
from itertools import islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported

from extrabert.data import limits
from extrabert.data.tables.header import TITLE_ROWS, Layout, from_grid
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, require, require_choice

# A cell that has only a style closes at once, and takes no memory.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\b[^>]*? r=["']([A-Z]{1,3})(\d{1,9})["'][^>]*(?<!/)>""")


def is_workbook(file: IO[bytes]) -> bool:
    """For a zip file. A damaged one is taken for a workbook, which most of them are."""
    try:
        with zipfile.ZipFile(file) as archive:
            return not {"[Content_Types].xml", "content.xml"}.isdisjoint(archive.namelist())
    except zipfile.BadZipFile:
        return True
    finally:
        file.seek(0)


def read_workbook(name: str, file: IO[bytes], layout: Layout, sheet: str | None) -> Table:
    """Read `sheet`; by default the only one with content, or the only one that has the text column."""
    try:
        if zipfile.is_zipfile(file):
            _check_size(name, file)
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        if sheet is not None:
            require_choice(f"sheet of {name}:", sheet, workbook.sheet_names)
        titles = workbook.sheet_names if sheet is None else [sheet]
        grids = {title: _cells(workbook, title) for title in titles}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} is not a readable workbook ({error}). Save it as CSV, or as xlsx with no password."
        ) from error

    filled = [title for title, grid in grids.items() if grid] or titles[:1]
    likely = [title for title in filled if any(map(layout.is_header, islice(grids[title], TITLE_ROWS)))] or filled
    if len(likely) > 1 and layout.earlier.sheet in likely:
        likely = [layout.earlier.sheet]
    require(len(likely) == 1, f"{name} has several sheets: {quote_list(likely)}. Choose one with sheet=.")
    place = name if len(filled) == 1 else f"{name}, sheet {likely[0]!r}"
    table = from_grid(place, enumerate(grids[likely[0]], 1), layout)
    table.from_spreadsheet = True
    if len(filled) > 1:
        table.notes.append(f"{name}: read the sheet {likely[0]!r} and no other.")
    return table


def _cells(workbook: CalamineWorkbook, title: str) -> list[list[Any]]:
    """A cell that is merged down over several rows, as a label often is, belongs to each of them."""
    try:
        sheet = workbook.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # In ods, only the first of those rows has the value.
        return workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
    grid = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column:
            for row in grid[top + 1 : bottom + 1]:
                row[column : column + 1] = grid[top][column : column + 1]
    return grid


def _check_size(name: str, file: IO[bytes]) -> None:
    most = limits.max_unpacked_bytes(file)
    with zipfile.ZipFile(file) as archive:
        require(sum(member.file_size for member in archive.infolist()) <= most, limits.too_large(name, most))
        for path in archive.namelist():
            with archive.open(path) as member:
                filled, last_column, last_row = _extent(member)
            width = sum((letter - 64) * 26**power for power, letter in enumerate(last_column[::-1]))
            room = max(limits.CELLS_HOWEVER_EMPTY, limits.CELLS_FOR_EACH_FILLED_ONE * filled)
            require(
                width * last_row <= min(room, limits.SHEET_CELLS),
                f"{name} has a sheet of {filled:,} filled cells that reaches to cell {last_column.decode()}{last_row}. "
                "Delete the stray cells that lie far from the table, or save the table as CSV.",
            )


def _extent(sheet: IO[bytes]) -> tuple[int, bytes, int]:
    """The number of filled cells, and their last column and row. A sheet's own statement of those can be wrong."""
    filled, last_column, last_row, rest = 0, b"", 0, b""
    while block := sheet.read(1 << 20):
        whole, _, rest = (rest[-1000:] + block).rpartition(b">")
        if cells := _FILLED_CELL.findall(whole + b">"):
            columns, rows = zip(*cells, strict=True)
            filled += len(cells)
            last_column = max({last_column, *columns}, key=lambda letters: (len(letters), letters))
            last_row = max(last_row, *map(int, set(rows)))
    return filled, last_column, last_row
