"""Excel workbooks."""

import re
import zipfile
from itertools import islice
from typing import IO, Any

from extrabert.data import limits
from extrabert.data.grid import TITLE_ROWS, Layout, from_grid
from extrabert.data.table import Table
from extrabert.errors import InputError, listing, needing_extra, require, require_choice


def read_workbook(name: str, file: IO[bytes], layout: Layout, sheet: str | None) -> Table:
    """Read `sheet`; by default the only one with content, or the only one that has the text column."""
    with needing_extra("xlsx"):
        from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(name, file)
        workbook = CalamineWorkbook.from_filelike(file)
        if sheet is not None:
            require_choice(f"sheet of {name}:", sheet, workbook.sheet_names)
        titles = workbook.sheet_names if sheet is None else [sheet]
        grids = {title: _cells(workbook.get_sheet_by_name(title, load_merged_cells=True)) for title in titles}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{name} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from error

    filled = [title for title, grid in grids.items() if grid] or titles[:1]
    likely = [title for title in filled if any(map(layout.is_header, islice(grids[title], TITLE_ROWS)))] or filled
    require(len(likely) == 1, f"{name} has several sheets: {listing(likely)}. Choose one with sheet=.")
    place = name if len(filled) == 1 else f"{name}, sheet {likely[0]!r}"
    table = from_grid(place, enumerate(grids[likely[0]], 1), layout)
    table.from_spreadsheet = True
    if len(filled) > 1:
        table.notes.append(f"{name}: read the sheet {likely[0]!r} and no other.")
    return table


def _cells(sheet: Any) -> list[list[Any]]:
    """A cell that is merged down over several rows, as a label often is, belongs to each of them."""
    grid = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column:
            for row in grid[top + 1 : bottom + 1]:
                row[column : column + 1] = grid[top][column : column + 1]
    return grid


def _check_size(name: str, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        require(sum(member.file_size for member in archive.infolist()) <= limits.UNPACKED_BYTES, limits.too_large(name))
        for path in archive.namelist():
            with archive.open(path) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            # A sheet is unpacked as a full grid, so one stray cell far away could take all the memory.
            if corner:
                columns = sum((letter - 64) * 26**power for power, letter in enumerate(corner[1][::-1]))
                require(
                    columns * int(corner[2]) <= limits.SHEET_CELLS,
                    f"{name} has a sheet that reaches to cell {(corner[1] + corner[2]).decode()}, which is more than "
                    f"{limits.SHEET_CELLS:,} cells. Delete the unused rows and columns.",
                )
    file.seek(0)
