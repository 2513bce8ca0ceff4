"""Open a file, a pipe or a table in memory. `_from_file` and `_from_text` choose the format's reader."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import chardet

from extrabert.data import limits
from extrabert.data.formats.conll import looks_like_conll, looks_like_conllu, read_conll, read_conllu
from extrabert.data.formats.delimited import Lines, read_delimited
from extrabert.data.formats.documents import read_documents
from extrabert.data.formats.json_records import read_json, records_of
from extrabert.data.formats.parquet import read_parquet
from extrabert.data.formats.workbook import read_workbook
from extrabert.data.tables.header import Layout
from extrabert.data.tables.table import SAMPLE_ROWS, Table, from_records
from extrabert.errors import InputError, NotFoundError, require

_PIPE_PREVIEW_LINES = 1000
# Without a list, detection takes some of these for rarer encodings that it also knows.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "cp874", "cp932", "cp949", "gb18030", "big5"),
    *(f"cp{number}" for number in range(1250, 1258)),
]
_PARQUET, _ZIP, _GZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"


@contextmanager
def open_table(source: Any, layout: Layout, encoding: str | None = None, sheet: str | None = None) -> Iterator[Table]:
    """The format is detected from the content, because extensions are often wrong."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError) as error:
            raise InputError(f"Unknown encoding {encoding!r}. Give a name like 'utf-8' or 'shift_jis'.") from error
    if isinstance(source, str | os.PathLike):
        path = _existing_file(source)
        with path.open("rb") as file:
            if path.is_file():
                yield _from_file(str(path), file, lambda: path.open("rb"), layout, encoding, sheet)
            else:
                yield _from_pipe(file, layout, encoding)
    elif isinstance(source, io.BufferedIOBase) and source.seekable() and getattr(source, "name", "") != "<stdin>":
        reopen = partial(io.BytesIO, source.read())
        yield _from_file(str(getattr(source, "name", "the file")), reopen(), reopen, layout, encoding, sheet)
    elif isinstance(source, io.IOBase):
        yield _from_pipe(source, layout, encoding)
    else:
        yield from_records("the table", enumerate(_records(source)), "row")


def read_text(source: str | Path) -> str:
    """A small file's text, decoded as a table's is."""
    path = _existing_file(source)
    return path.read_text(_detect_encoding(path.read_bytes())).removeprefix("\ufeff")


def _existing_file(source: Any) -> Path:
    path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        raise NotFoundError(f"{path} is {'a folder' if path.is_dir() else 'missing'}. Give the path of a file.")
    return path


def _from_file(
    name: str, file: IO[bytes], reopen: Callable[[], IO[bytes]], layout: Layout, encoding: str | None, sheet: str | None
) -> Table:
    magic = file.read(4)
    file.seek(0)
    if magic == _PARQUET:
        return read_parquet(name, file)
    if magic == _ZIP:
        return read_workbook(name, file, layout, sheet)
    require(magic != _OLD_EXCEL, f"{name} is an old or password-protected workbook. Save it as plain .xlsx or CSV.")
    is_gzip, encoding_given = magic.startswith(_GZIP), encoding is not None
    if is_gzip:
        _check_unpacks(name, file)
    if encoding is None:
        encoding = _detect_encoding((gzip.GzipFile(fileobj=file) if is_gzip else file).read())
    is_code_page = not (encoding_given or encoding.startswith(("ascii", "utf")))
    if is_code_page:
        encoding = layout.earlier.encoding or encoding

    def lines() -> Iterator[str]:
        with reopen() as stream:
            yield from _decoded(name, gzip.GzipFile(fileobj=stream) if is_gzip else stream, encoding)

    table = _from_text(name, lines(), lines, layout)
    table.from_spreadsheet = magic.startswith(codecs.BOM_UTF8) or codecs.lookup(encoding).name not in ("ascii", "utf-8")
    if is_code_page:
        table.note(f"read as {encoding}.")
    return table


def _from_pipe(stream: Any, layout: Layout, encoding: str | None) -> Table:
    """A pipe can be read only once, so its encoding is UTF-8 unless told, and its first lines decide the format."""
    name = "the input"
    lines = _checked_lines(name, stream) if isinstance(stream, io.TextIOBase) else _decoded(name, stream, encoding)
    head = list(islice(lines, _PIPE_PREVIEW_LINES))
    return _from_text(name, chain(head, lines), lambda: head, layout)


def _decoded(name: str, stream: Any, encoding: str | None) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding or "utf-8", errors="surrogateescape")
    try:
        yield from _checked_lines(name, text)
    finally:
        if not text.closed:
            text.detach()  # The stream is the caller's to close.


def _from_text(name: str, lines: Iterable[str], preview: Lines, layout: Layout) -> Table:
    if layout.format == "lines":
        return _read_lines(name, lines)
    opening = "".join(islice(filter(str.strip, preview()), 2))
    named_json = opening and re.search(r"\.(jsonl?|ndjson)(\.gz)?$", name.lower())
    if named_json or (not layout.format and re.match(r'\s*(\{\s*["\'}]|\[\s*([{\["\]]|$))', opening)):
        return read_json(name, lines, layout)
    if format := _format_of(name, list(islice(preview(), SAMPLE_ROWS)), layout):
        return _READERS[format](name, lines)
    return read_delimited(name, lines, preview, layout)


def _format_of(name: str, head: list[str], layout: Layout) -> str | None:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix == ".conllu" or looks_like_conllu(head):
        return "conllu"
    if suffix in (".conll", ".bio", ".iob") or (not layout.by_position and looks_like_conll(head)):
        return "conll"
    # A command's format applies to all its files, so it is ignored where the extension shows another.
    if layout.format and suffix != ".csv" and (suffix, layout.format) != (".tsv", "documents"):
        return layout.format
    has_header = any(layout.is_header(line.split(mark)) for line in head[:1] for mark in "\t,;|")
    if layout.earlier.format and suffix != ".csv" and not has_header:
        return layout.earlier.format
    if layout.may_be_prose and suffix not in (".csv", ".tsv"):
        filled = list(filter(str.strip, head)) or [""]
        for mark in "\t,;|":
            is_grid = len(filled) > 1 and mark in filled[0] and len({line.count(mark) for line in filled}) == 1
            is_sentence = filled[0].rstrip().endswith((".", "!", "?"))
            if (is_grid and not is_sentence) or layout.is_header(filled[0].split(mark)):
                return None
        return "documents"
    return None


def _read_lines(name: str, lines: Iterable[str]) -> Table:
    return Table(name, ["text"], ((number, [line.rstrip("\n")]) for number, line in enumerate(lines, 1)))


_READERS = {"conll": read_conll, "conllu": read_conllu, "documents": read_documents, "lines": _read_lines}


def _checked_lines(name: str, text: Any) -> Iterator[str]:
    try:
        for number, line in enumerate(text, 1):
            if "\0" in line:
                raise InputError(
                    f"{name}, line {number}: NUL bytes. Remove them or, if this is UTF-16 without a byte order mark, "
                    "read it with encoding='utf-16-le'."
                )
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                raise InputError(f"{name}, line {number}: {_WRONG_ENCODING}")
            yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"{name}: {_WRONG_ENCODING}") from error


_WRONG_ENCODING = (
    "the bytes are not text in the expected encoding. Name the right one with encoding=, or save as UTF-8."
)


def _detect_encoding(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def _check_unpacks(name: str, file: IO[bytes]) -> None:
    most = limits.max_unpacked_bytes(file)
    try:
        with gzip.open(file) as unpacked:
            # Seeking unpacks without keeping anything, so a huge file is refused before it takes memory.
            require(unpacked.seek(most + 1) <= most, limits.too_large(name, most))
        file.seek(0)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file ({error}). Pack or download it again.") from error


def _records(source: Any) -> Iterable[Any]:
    """Rows of pandas, polars, Arrow and `datasets` tables, known by their methods so that none is imported."""
    if hasattr(source, "notna") and hasattr(source, "columns"):
        require(source.columns.is_unique, "The table has two columns of the same name. Rename one.")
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
