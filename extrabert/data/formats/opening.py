"""Open a file, a folder, a pipe or a table in memory. `_from_file` and `_from_text` choose the format's reader."""

import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from extrabert.data import limits
from extrabert.data.formats import archives
from extrabert.data.formats.class_folders import read_class_folders
from extrabert.data.formats.conll import looks_like_conll, looks_like_conllu, read_conll, read_conllu
from extrabert.data.formats.delimited import Lines, read_delimited
from extrabert.data.formats.documents import read_documents
from extrabert.data.formats.fasttext import looks_like_fasttext, read_fasttext
from extrabert.data.formats.frames import read_frame
from extrabert.data.formats.json_records import read_json
from extrabert.data.formats.parquet import read_parquet
from extrabert.data.formats.text import checked_lines, decoded, detect_encoding
from extrabert.data.formats.workbook import is_workbook, read_workbook
from extrabert.data.reshaping import label_studio, word_rows
from extrabert.data.tables.header import Layout
from extrabert.data.tables.table import LAYOUTS_READ, SAMPLE_ROWS, Table
from extrabert.errors import InputError, NotFoundError, quote_list, require

_PIPE_PREVIEW_LINES = 1000
_INSIDE = " > "
_PARQUET, _ZIP, _GZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0"
_TABLE_NAME = re.compile(r".*\.(csv|tsv|jsonl?|ndjson|parquet|xls[xmb]?|ods|conllu?|bio|iob)(\.gz)?", re.I)


@contextmanager
def open_table(source: Any, layout: Layout, encoding: str | None = None, sheet: str | None = None) -> Iterator[Table]:
    """The format is detected from the content, because extensions are often wrong."""
    if encoding is not None:
        try:
            "".encode(encoding)
        except (LookupError, TypeError) as error:
            raise InputError(f"Unknown encoding {encoding!r}. Give a name like 'utf-8' or 'shift_jis'.") from error
    with _open(source, layout, encoding, sheet) as table:
        yield word_rows.as_sentences(label_studio.flattened(table))


@contextmanager
def _open(source: Any, layout: Layout, encoding: str | None, sheet: str | None) -> Iterator[Table]:
    if isinstance(source, str | os.PathLike) and (folder := Path(source).expanduser()).is_dir():
        if (table := read_class_folders(str(folder), archives.in_folder(folder), encoding)) is None:
            raise NotFoundError(f"{folder} is a folder, but has no folder of text files for each class. Give a file.")
        yield table
    elif isinstance(source, str | os.PathLike):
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
        yield read_frame(source)


def read_text(source: str | Path) -> str:
    """A small file's text, decoded as a table's is."""
    path = _existing_file(source)
    return path.read_text(detect_encoding(path.read_bytes())).removeprefix("\ufeff")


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
    if magic == _OLD_EXCEL or (magic == _ZIP and is_workbook(file)):
        return read_workbook(name, file, layout, sheet)
    is_gzip, encoding_given = magic.startswith(_GZIP), encoding is not None
    if is_gzip:
        _check_unpacks(name, file)
    if magic == _ZIP or archives.is_tar((gzip.GzipFile(fileobj=file) if is_gzip else file).read(512)):
        return _from_archive(name, file, layout, encoding, sheet)
    file.seek(0)
    if encoding is None:
        encoding = detect_encoding((gzip.GzipFile(fileobj=file) if is_gzip else file).read())
    is_code_page = not (encoding_given or encoding.startswith(("ascii", "utf")))
    if is_code_page:
        encoding = layout.earlier.encoding or encoding

    def lines() -> Iterator[str]:
        with reopen() as stream:
            yield from decoded(name, gzip.GzipFile(fileobj=stream) if is_gzip else stream, encoding)

    table = _from_text(name, lines(), lines, layout)
    table.from_spreadsheet = magic.startswith(codecs.BOM_UTF8) or codecs.lookup(encoding).name not in ("ascii", "utf-8")
    if is_code_page:
        table.note(f"read as {encoding}.")
    return table


def _from_archive(name: str, file: IO[bytes], layout: Layout, encoding: str | None, sheet: str | None) -> Table:
    require(name.count(_INSIDE) < 2, f"{name} is packed several times over. Unpack it, and give what is in it.")
    members = archives.in_archive(name, file)
    if table := read_class_folders(name, members, encoding):
        return table
    tables = [path for path in members if _TABLE_NAME.fullmatch(path.name)]
    tables = tables or [path for path in members if not re.match("readme|licen[cs]e", path.name, re.I)]
    require(tables, f"{name} holds no data. {LAYOUTS_READ}")
    require(len(tables) == 1, f"{name} holds several files: {quote_list(map(str, tables))}. Unpack it, and give one.")
    reopen = partial(io.BytesIO, members[tables[0]]())
    return _from_file(f"{name}{_INSIDE}{tables[0]}", reopen(), reopen, layout, encoding, sheet)


def _from_pipe(stream: Any, layout: Layout, encoding: str | None) -> Table:
    """A pipe can be read only once, so its encoding is UTF-8 unless told, and its first lines decide the format."""
    name = "the input"
    lines = checked_lines(name, stream) if isinstance(stream, io.TextIOBase) else decoded(name, stream, encoding)
    head = list(islice(lines, _PIPE_PREVIEW_LINES))
    return _from_text(name, chain(head, lines), lambda: head, layout)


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
    if not layout.by_position and looks_like_fasttext(head):
        return "fasttext"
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


_READERS = {
    "conll": read_conll,
    "conllu": read_conllu,
    "documents": read_documents,
    "fasttext": read_fasttext,
    "lines": _read_lines,
}


def _check_unpacks(name: str, file: IO[bytes]) -> None:
    most = limits.max_unpacked_bytes(file)
    try:
        with gzip.open(file) as unpacked:
            # Seeking unpacks without keeping anything, so a huge file is refused before it takes memory.
            require(unpacked.seek(most + 1) <= most, limits.too_large(name, most))
        file.seek(0)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file ({error}). Pack or download it again.") from error
