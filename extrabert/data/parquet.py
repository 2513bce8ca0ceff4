"""Parquet files, read a batch of rows at a time."""

from collections.abc import Iterator
from typing import IO, Any

from extrabert.data import limits
from extrabert.data.table import Table
from extrabert.errors import InputError, require


def read_parquet(name: str, file: IO[bytes]) -> Table:
    import pyarrow  # Slow to import, and only this format needs it.
    import pyarrow.parquet

    header: list[str] = []

    def rows() -> Iterator[tuple[Any, ...]]:
        try:
            parquet = pyarrow.parquet.ParquetFile(file)
            size = sum(parquet.metadata.row_group(group).total_byte_size for group in range(parquet.num_row_groups))
            require(size <= limits.UNPACKED_BYTES, limits.too_large(name))
            header.extend(parquet.schema_arrow.names)
            for batch in parquet.iter_batches(batch_size=8192):
                yield from zip(*map(_values, batch.columns), strict=True)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{name} is not a whole Parquet file ({error}). Save or download it again.") from error

    return Table(name, header, enumerate(map(list, rows()), 1), "row")


def _values(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except ValueError:
        # Python's own types cannot hold nanoseconds.
        return column.cast("string").to_pylist()
