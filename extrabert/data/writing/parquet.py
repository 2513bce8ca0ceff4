"""Parquet. A column keeps its type from a Parquet file, and one whose values have no common type becomes text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from extrabert.data.tables.table import Table, WrittenNumber
from extrabert.data.writing.cells import Grid, Rows, as_json, encodable

_MISFITS = (pyarrow.ArrowException, OverflowError, UnicodeError, TypeError)


@contextmanager
def parquet_writer(table: Table, path: Path) -> Iterator[Callable[[Rows], None]]:
    """Only the last row settles a column's type, so the file is written at the end, from Arrow's compact arrays."""
    grid, chunks = Grid(table), list[list[Any]]()

    def write(rows: Rows) -> None:
        lines = grid.lines(rows)
        types = [*table.types, *[None] * (len(grid.names) - len(table.types))]
        chunks.append(list(map(_array, zip(*lines, strict=True), types)))

    yield write
    columns = list(map(_column, zip(*chunks, strict=True)))
    pyarrow.parquet.write_table(pyarrow.table(columns, names=list(map(encodable, grid.names))), path)


def _array(values: Sequence[Any], stored_type: Any) -> Any:
    with suppress(*_MISFITS):
        if stored_type is not None:
            # Times in nanoseconds are read as strings.
            as_strings = pyarrow.types.is_temporal(stored_type) and any(isinstance(value, str) for value in values)
            return pyarrow.array(values).cast(stored_type) if as_strings else pyarrow.array(values, stored_type)
        array = pyarrow.array(values)
        # A float would round a long number, and Parquet has no form for an empty dict.
        is_rounded = any(isinstance(value, WrittenNumber) and len(value.spelling) > 16 for value in values)
        if not is_rounded and "struct<>" not in str(array.type):
            return array
    return _as_strings(values)


def _column(arrays: Sequence[Any]) -> Any:
    with suppress(*_MISFITS):
        tables = [pyarrow.table([array], names=["values"]) for array in arrays]
        return pyarrow.concat_tables(tables, promote_options="permissive")["values"]
    return pyarrow.chunked_array([_as_strings(array.to_pylist()) for array in arrays])


def _as_strings(values: Sequence[Any]) -> Any:
    texts = (value if isinstance(value, str | None) else as_json(value) for value in values)
    return pyarrow.array([text and encodable(text) for text in texts], pyarrow.string())
