"""From bytes to lines of text."""

import io
import re
from collections.abc import Iterator
from typing import Any

import chardet

from extrabert.errors import InputError

# Without a list, detection takes some of these for rarer encodings that it also knows.
_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "cp874", "cp932", "cp949", "gb18030", "big5"),
    *(f"cp{number}" for number in range(1250, 1258)),
]
_WRONG_ENCODING = (
    "the bytes are not text in the expected encoding. Name the right one with encoding=, or save as UTF-8."
)


def detect_encoding(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def decoded(name: str, stream: Any, encoding: str | None) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding or "utf-8", errors="surrogateescape")
    try:
        yield from checked_lines(name, text)
    finally:
        if not text.closed:
            text.detach()  # The stream is the caller's to close.


def checked_lines(name: str, text: Any) -> Iterator[str]:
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
