"""Write a table's rows again, with more columns."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from extrabert.data.cells import as_text
from extrabert.data.labels import looks_numeric
from extrabert.data.tables.table import RecordCells, Table, WrittenNumber
from extrabert.errors import InputError, printable, require
from extrabert.storage.atomic import replacing_file

Rows = Sequence[tuple[list[Any], dict[str, Any]]]
"""Each row's own cells, and the values to add by their columns' names."""

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


@contextmanager
def table_writer(table: Table, out: str | None, *, as_json: bool, overwrite: bool) -> Iterator[Callable[[Rows], None]]:
    """Yield a function that writes rows to standard output, or to a file that appears only once it is whole."""
    suffix = "" if out is None else Path(out).suffix.lower()
    require(
        suffix in ("", ".txt", *_JSON_SUFFIXES, *([".json"] if as_json else [".csv", ".tsv"])),
        f"Cannot write {'JSON Lines to ' * as_json}a {suffix} file. End the name in .csv, .tsv or, for JSON, .jsonl.",
    )
    as_json = as_json or suffix in _JSON_SUFFIXES or (not suffix and table.is_json)
    separator = {".tsv": "\t", ".csv": ";" if table.separator == ";" else ","}.get(suffix, table.separator or ",")
    # Excel reads UTF-8 only after a byte order mark, which would trip up many other programs.
    encoding = "utf-8-sig" if suffix and table.from_spreadsheet and not as_json else "utf-8"
    with _opened(out, encoding, overwrite) as stream:
        yield _JsonLines(table, stream).write if as_json else _Delimited(table, stream, separator).write


@contextmanager
def _opened(out: str | None, encoding: str, overwrite: bool) -> Iterator[IO[str]]:
    if out in (None, "-"):
        stream = io.TextIOWrapper(sys.stdout.buffer, encoding, "backslashreplace", newline="")
        try:
            yield _Printable(stream) if stream.isatty() else stream
        finally:
            stream.detach()
        return
    path = Path(out or "").expanduser().resolve()
    require(path.parent.is_dir() and not path.is_dir(), f"Cannot write {out}. Give a file in a folder that exists.")
    require(overwrite or not path.exists(), f"{out} exists. Choose another out=, or overwrite=True.")
    require(path.is_file() or not path.exists(), f"{out} is not a plain file. Leave out= off, and redirect instead.")
    with replacing_file(path) as new, new.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        yield file


class _Printable(io.StringIO):
    """Writes to a terminal, and escapes the control characters in users' cells."""

    def __init__(self, terminal: IO[str]) -> None:
        super().__init__()
        self.terminal = terminal

    def write(self, text: str) -> int:
        self.terminal.write(printable(text.replace("\r\n", "\n")))
        self.terminal.flush()
        return len(text)


class _JsonLines:
    def __init__(self, table: Table, stream: IO[str]) -> None:
        self.table, self.stream = table, stream

    def write(self, rows: Rows) -> None:
        header = self.table.header or [str(position) for position in range(self.table.width)]
        names = _distinct([*header, *rows[0][1]])
        own_names, added_names = names[: len(header)], names[len(header) :]
        for cells, added in rows:
            own = cells.record if isinstance(cells, RecordCells) else dict(zip(own_names, cells, strict=False))
            self.stream.write(_as_json({**own, **dict(zip(added_names, added.values(), strict=True))}) + "\n")
        self.stream.flush()


class _Delimited:
    def __init__(self, table: Table, stream: IO[str], separator: str) -> None:
        self.table, self.stream, self.separator = table, stream, separator
        self.writer = csv.writer(stream, delimiter=separator, lineterminator="\r\n")
        self.width = table.width
        self.started = False

    def write(self, rows: Rows) -> None:
        header = self.table.header
        if len(header) > self.width and self.started:
            raise InputError(
                f"{self.table.name}: the key {header[-1]!r} first comes after many rows. Write .jsonl instead."
            )
        self.width = self.table.width
        if header and not self.started:
            self._write_line([*header, *_distinct([*header, *rows[0][1]])[len(header) :]])
        self.started = True
        for cells, added in rows:
            values = [self._with_local_decimals(value) for value in added.values()]
            self._write_line([*cells, *[None] * (self.width - len(cells)), *values])
        self.stream.flush()

    def _with_local_decimals(self, value: Any) -> Any:
        """A spreadsheet that separates with semicolons would read 0.987 as 987."""
        return str(value).replace(".", ",") if self.separator == ";" and isinstance(value, float) else value

    def _write_line(self, cells: list[Any]) -> None:
        self.writer.writerow(map(_as_inert_text, cells))


def _as_inert_text(cell: Any) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, list | dict):
        return _as_json(cell)
    if isinstance(cell, WrittenNumber):
        return cell.spelling
    text = cell if isinstance(cell, str) else as_text(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not looks_numeric(text) else text


def _distinct(names: Sequence[str]) -> list[str]:
    """A name that is taken gets a number, so that no column hides another."""
    taken: dict[str, None] = {}
    for name in names:
        candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)


def _as_json(value: Any) -> str:
    """`json.dumps` would round a number that a float cannot hold."""
    match value:
        case WrittenNumber():
            return value.spelling
        case float() if not math.isfinite(value):
            return "null"
        case dict():
            return "{" + ", ".join(f"{_as_json(str(key))}: {_as_json(part)}" for key, part in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(_as_json, value))}]"
    return _ENCODER.encode(value)
