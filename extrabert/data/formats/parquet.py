"""Parquet files, read a batch of rows at a time."""

from collections.abc import Iterator
from typing import IO, Any

from extrabert.data import limits
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, require

_ROWS_IN_A_BATCH = 8192
_BYTES_OF_A_REFERENCE = 8


def read_parquet(name: str, file: IO[bytes]) -> Table:
    import pyarrow  # Slow to import, and only this format needs it.
    import pyarrow.parquet

    # `rows` fills these, as `Table` takes its sample.
    header: list[str] = []
    types: list[Any] = []

    def rows() -> Iterator[tuple[Any, ...]]:
        try:
            most, size = limits.max_unpacked_bytes(file), 0
            for part in _unpacked_sizes(file, most):
                size += part
                require(size <= most, limits.too_large(name, most))
            parquet = pyarrow.parquet.ParquetFile(file)
            header.extend(parquet.schema_arrow.names)
            types.extend(parquet.schema_arrow.types)
            for batch in parquet.iter_batches(batch_size=_ROWS_IN_A_BATCH):
                yield from zip(*map(_values, batch.columns), strict=True)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{name} is not a whole Parquet file ({error}). Save or download it again.") from error

    return Table(name, header, enumerate(map(list, rows()), 1), "row", types=types)


def _unpacked_sizes(file: IO[bytes], most: int) -> Iterator[int]:
    """The bytes that the table takes in memory, a part at a time, so that the caller can stop at its limit.

    The metadata counts a repeated string once. So strings are measured too, in a form that does not repeat them.
    """
    import pyarrow.parquet

    metadata = pyarrow.parquet.ParquetFile(file).metadata
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [(group.column(at), metadata.schema.column(at)) for group in groups for at in range(group.num_columns)]
    for chunk, column in chunks:
        yield max(chunk.total_uncompressed_size, chunk.num_values * max(column.length, _BYTES_OF_A_REFERENCE))

    strings = [chunk for chunk, _ in chunks if chunk.physical_type == "BYTE_ARRAY"]
    for path in dict.fromkeys(chunk.path_in_schema for chunk in strings):
        own = [chunk for chunk in strings if chunk.path_in_schema == path]
        stored = sum(chunk.total_uncompressed_size for chunk in own)
        if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in own):
            # These share their beginnings, and are only read whole. None is longer than all that is stored.
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(max(1, most // stored), columns=[path])
        elif any(chunk.has_dictionary_page for chunk in own):
            batches = pyarrow.parquet.ParquetFile(file, read_dictionary=[path]).iter_batches(columns=[path])
        else:
            continue
        yield -stored  # The measured size replaces the estimate.
        yield from (_size(column) for batch in batches for column in batch.columns)


def _size(column: Any) -> int:
    import pyarrow.compute

    if pyarrow.types.is_dictionary(column.type):
        lengths = pyarrow.compute.binary_length(column.dictionary).take(column.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if pyarrow.types.is_struct(column.type):
        return sum(map(_size, column.flatten()))
    return _size(column.values) if pyarrow.types.is_nested(column.type) else column.nbytes


def _values(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except ValueError:
        # Python's own types cannot hold nanoseconds.
        return column.cast("string").to_pylist()
