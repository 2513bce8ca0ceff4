"""Tables in memory. pandas, polars, Arrow and `datasets` are known by their methods, so that none is imported."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from extrabert.data.formats.json_records import records_of
from extrabert.data.tables.table import Table, from_records
from extrabert.errors import InputError, quote_list, require


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame or the like, or a path, and so is yet to be read."""
    has_columns = hasattr(value, "columns") or hasattr(value, "column_names")
    return isinstance(value, str | os.PathLike) or (has_columns and hasattr(value, "shape"))


def is_pandas(value: Any) -> bool:
    return hasattr(value, "notna") and hasattr(value, "columns")


def read_frame(source: Any) -> Table:
    return from_records("the table", enumerate(_records(source)), "row")


def with_columns(frame: Any, columns: Mapping[str, Sequence[Any]]) -> Any:
    """A copy of a pandas or polars DataFrame, with more columns."""
    if is_pandas(frame):
        import pandas

        # Beside nulls, a plain column would turn whole numbers into floats.
        types = {
            name: "Int64" if {type(v) for v in own} == {int, type(None)} else None for name, own in columns.items()
        }
        return frame.assign(**{name: pandas.Series(own, dtype=types[name]).array for name, own in columns.items()})
    import polars

    return frame.with_columns([polars.Series(name, values, strict=False) for name, values in columns.items()])


def _records(source: Any) -> Iterable[Any]:
    if is_pandas(source):
        if doubled := list(source.columns[source.columns.duplicated()]):
            raise InputError(f"The table has two columns of the same name: {quote_list(doubled)}. Rename one.")
        return source.astype(object).where(source.notna(), None).to_dict("records")
    if isinstance(source, dict) and all(isinstance(column, list) for column in source.values()):
        return records_of("the table", source)
    for method in ("to_dicts", "to_pylist"):
        if hasattr(source, method):
            return getattr(source, method)()
    require(
        not isinstance(source, Mapping) and (isinstance(source, Iterable) or hasattr(source, "__getitem__")),
        f"Cannot read a {type(source).__name__}. Give a path, a DataFrame, one split of a data set or a list of dicts.",
    )
    return source
