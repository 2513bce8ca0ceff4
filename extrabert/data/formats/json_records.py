"""JSON Lines, and JSON documents that hold a table."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from extrabert.data import limits
from extrabert.data.example import is_words
from extrabert.data.formats.squad import is_squad, questions_of
from extrabert.data.tables.header import Layout
from extrabert.data.tables.table import LAYOUTS_READ, Table, WrittenNumber, from_records
from extrabert.errors import InputError, require

_VALUE_START = re.compile(r"[^\s,]")


def read_json(name: str, lines: Iterable[str], layout: Layout) -> Table:
    values = _values(name, iter(lines))
    first = list(islice(values, 2))
    if len(first) == 1 and is_squad(first[0][1]):
        table = from_records(name, enumerate(questions_of(name, first[0][1]), 1), "question")
    elif len(first) == 1 and not _is_one_record(first[0][1], layout):
        table = from_records(name, enumerate(records_of(name, first[0][1]), 1), "record")
    else:
        table = from_records(name, chain(first, values), "line")
    table.is_json = True
    return table


def _values(name: str, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line. Reading goes line by line until a value spans several."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            values = list(_parse(name, line, number))
        except InputError:
            yield from _parse(name, line + "".join(lines), number)
        else:
            yield from values


def _parse(name: str, text: str, line: int) -> Iterator[tuple[int, Any]]:
    end = counted = 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _DECODER.raw_decode(text, start)
            if isinstance(value, dict | list):
                _check_size(value, limits.NESTING)
        except json.JSONDecodeError as error:
            # A cut-off line of JSON Lines is noticed only at the start of the next one.
            wrong = line + text[start : error.pos].rstrip().count("\n")
            raise InputError(f"{name}, line {wrong}: not valid JSON ({error.msg}). Correct it there.") from error
        except RecursionError as error:
            raise InputError(f"{name}, line {line}: nested deeper than {limits.NESTING} levels. Flatten it.") from error
        except ValueError as error:
            raise InputError(f"{name}, line {line}: {error}") from error
        yield line, value


def _check_size(value: dict[str, Any] | list[Any], levels_left: int) -> None:
    if levels_left == 0:
        raise RecursionError
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict | list):
            _check_size(part, levels_left - 1)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} comes twice in one object. Keep one.")
    return record


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats,
    parse_float=WrittenNumber.parse,
    parse_constant=WrittenNumber.parse,
    strict=False,
)


def _is_one_record(value: Any, layout: Layout) -> bool:
    """It has a text of its own. A wrapper's "description" is not one."""
    texts = [key for key, part in value.items() if isinstance(part, str)] if isinstance(value, dict) else []
    has_words = isinstance(value, dict) and any(is_words(value.get(key)) for key in ("tokens", "words"))
    return has_words or layout.is_header([key for key in texts if key != "description"])


def records_of(name: str, document: Any) -> list[Any]:
    """The records of an array, of an object around one array, or of an object of columns as pandas writes it."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    match document:
        case {"columns": list(names), "data": [list(), *_] as rows}:
            whole = all(isinstance(row, list) and len(row) == len(names) for row in rows)
            require(whole, f"{name}: its rows differ in length.")
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    arrays = [key for key, part in document.items() if isinstance(part, list) and part and isinstance(part[0], dict)]
    require(len(arrays) < 2, f"{name} holds several lists of records ({', '.join(arrays)}). Save each in its own file.")
    if arrays:
        return document[arrays[0]]
    if not document or not all(isinstance(part, list | dict) for part in document.values()):
        return [document]
    columns = {key: dict(enumerate(part)) if isinstance(part, list) else part for key, part in document.items()}
    rows = next(iter(columns.values())).keys()
    require(
        all(column.keys() == rows for column in columns.values()),
        f"{name}: its columns differ in length. {LAYOUTS_READ}",
    )
    return [{key: column[row] for key, column in columns.items()} for row in rows]
