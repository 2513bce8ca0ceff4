"""Where the rows go, and in which format."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from extrabert.data.tables.table import Table
from extrabert.data.writing.cells import Rows
from extrabert.data.writing.delimited import Delimited
from extrabert.data.writing.json_lines import JsonLines
from extrabert.data.writing.workbook import workbook_writer
from extrabert.errors import printable, require
from extrabert.storage.atomic import replacing_file

_JSON_SUFFIXES = (".jsonl", ".ndjson")


@contextmanager
def table_writer(table: Table, out: str | None, *, as_json: bool, overwrite: bool) -> Iterator[Callable[[Rows], None]]:
    """Yield a function that writes rows to standard output, or to a file that appears only once it is whole."""
    suffix = "" if out is None else Path(out).suffix.lower()
    require(
        suffix in ("", ".txt", *_JSON_SUFFIXES, *([".json"] if as_json else [".csv", ".tsv", ".xlsx", ".parquet"])),
        f"Cannot write {'JSON Lines to ' * as_json}a {suffix} file. "
        "End the name in .csv, .tsv, .xlsx, .parquet or, for JSON, .jsonl.",
    )
    if out and suffix in (".xlsx", ".parquet"):
        from extrabert.data.writing.parquet import parquet_writer  # Slow to import.

        writer = workbook_writer if suffix == ".xlsx" else parquet_writer
        with replacing_file(_free_path(out, overwrite)) as draft, writer(table, draft) as write:
            yield write
        return
    as_json = as_json or suffix in _JSON_SUFFIXES or (not suffix and table.is_json)
    separator = {".tsv": "\t", ".csv": ";" if table.separator == ";" else ","}.get(suffix, table.separator or ",")
    # Excel reads UTF-8 only after a byte order mark, which would trip up many other programs.
    encoding = "utf-8-sig" if suffix and table.from_spreadsheet and not as_json else "utf-8"
    with _opened(out, encoding, overwrite) as stream:
        yield JsonLines(table, stream).write if as_json else Delimited(table, stream, separator).write


@contextmanager
def _opened(out: str | None, encoding: str, overwrite: bool) -> Iterator[IO[str]]:
    if out is None or out == "-":
        stream = io.TextIOWrapper(sys.stdout.buffer, encoding, "backslashreplace", newline="")
        try:
            yield _Printable(stream) if stream.isatty() else stream
        finally:
            stream.detach()
        return
    with (
        replacing_file(_free_path(out, overwrite)) as draft,
        draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield file


def _free_path(out: str, overwrite: bool) -> Path:
    path = Path(out).expanduser().resolve()
    require(path.parent.is_dir() and not path.is_dir(), f"Cannot write {out}. Give a file in a folder that exists.")
    require(overwrite or not path.exists(), f"{out} exists. Choose another out=, or overwrite=True.")
    require(path.is_file() or not path.exists(), f"{out} is not a plain file. Leave out= off, and redirect instead.")
    return path


class _Printable(io.StringIO):
    """Writes to a terminal, and escapes the control characters in users' cells."""

    def __init__(self, terminal: IO[str]) -> None:
        super().__init__()
        self.terminal = terminal

    def write(self, text: str) -> int:
        self.terminal.write(printable(text.replace("\r\n", "\n")))
        self.terminal.flush()
        return len(text)
