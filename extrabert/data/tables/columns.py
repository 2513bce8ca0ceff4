"""Which columns of a table hold the texts, the label and the id."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import mean
from typing import Any, Literal

from extrabert.data import limits
from extrabert.data.cells import alphanumeric, as_text, is_list, normalise
from extrabert.data.reading import Reading
from extrabert.data.tables.column_names import (
    ID_ENDING,
    IDS,
    LABELS,
    PAIRS,
    ROW_NUMBERS,
    SURE_LABELS,
    TEXTS,
    usual_roles,
)
from extrabert.data.tables.header import FORMATS, Layout
from extrabert.data.tables.literals import are_lists, parse_literal
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, quoted, require, require_choice

Column = str | int


@dataclass(frozen=True)
class Columns:
    """Positions in a row."""

    text: int
    text_pair: int | None
    label: int | None
    id: int | None
    has_words: bool = False
    """Each text is a list of words."""

    def names(self, table: Table) -> dict[str, str]:
        """By role. A file without a header has none."""
        roles = {"text": self.text, "text_pair": self.text_pair, "label": self.label, "id": self.id}
        return {role: table.header[at] for role, at in roles.items() if at is not None and table.header}

    def texts(self, table: Table, number: int, cells: list[Any], keep_spaces: tuple[bool, bool]) -> tuple[Any, Any]:
        """A row's text or list of words, and its second text or None. Character offsets need their spaces kept."""
        text = parse_literal(cells[self.text]) if self.has_words else cells[self.text]
        if self.has_words and is_list(text):
            if any(map(is_list, text)):
                raise InputError(f"{table.place(number)}: the text is nested. Give a flat list of words.")
            text = [str(word) if isinstance(word, str) else as_text(word) for word in text]
        else:
            text = _text_cell(table, number, text, keep_spaces[0])
        if self.text_pair is None:
            return text, None
        return text, _text_cell(table, number, cells[self.text_pair], keep_spaces[1])


def layout_for(
    text: Column | None,
    *,
    like: Collection[Reading] = (),
    long_rows: bool = False,
    format: str | None = None,
    may_be_prose: bool = False,
) -> Layout:
    """`like` says how related files were read. Their names for the text show a header too."""
    known = {alphanumeric(reading.columns.get("text", "")) for reading in like} - {""}
    if format is not None:
        require_choice("format", format, FORMATS)

    def header_score(cells: list[Any]) -> int:
        names = [alphanumeric(cell) for cell in cells if isinstance(cell, str) and len(cell) < 500]
        if isinstance(text, str):
            return 2 * (alphanumeric(text) in names if alphanumeric(text) else text in cells)
        texts = f"{TEXTS}|{'|'.join(name for pair in PAIRS for name in pair)}"
        if isinstance(text, int):
            return int(0 <= text < len(cells) and re.fullmatch(texts, alphanumeric(as_text(cells[text]))) is not None)
        if not any(re.fullmatch(texts, name) for name in names):
            return 2 * bool(known.intersection(names))
        return min(2, sum(bool(re.fullmatch(f"{texts}|{SURE_LABELS}|{LABELS}|{IDS}", name)) for name in set(names)))

    def agreed(values: set[str | None]) -> str | None:
        return values.pop() if len(values) == 1 else None

    encoding = agreed({each.encoding for each in like} - {None})
    sheet, earlier_format = agreed({each.sheet for each in like}), agreed({each.format for each in like})
    earlier = Reading(encoding=encoding, sheet=sheet, format=earlier_format)
    return Layout(header_score, isinstance(text, int), long_rows, format, may_be_prose and text is None, earlier)


def choose_columns(
    table: Table,
    text: Column | None,
    text_pair: Column | None,
    label: Column | Literal[False] | None,
    id: Column | None,
    like: Mapping[str, str] | None = None,
) -> Columns:
    """Look up the columns that are given, and find the obvious ones for the rest. `label=False` wants none.

    `like` names the columns of a related file. Where this one has them too, they overrule any guess.
    """
    require(table.sample, f"{table.name} has a header but no rows. Give a file with at least one example.")
    known = {role: name for role, name in (like or {}).items() if alphanumeric(name) in map(alphanumeric, table.header)}
    has_related_texts = "text" in known and ("text_pair" in known) == ("text_pair" in (like or {}))
    if text is None and text_pair is None and has_related_texts:
        text, text_pair = known["text"], known.get("text_pair")
    label = known.get("label") if label is None else label
    asked = None if label is None or label is False else _position(table, "label", label)
    usual = table.roles or usual_roles(table, asked, labelled=label is not False)
    if text is None and text_pair is None and usual:
        text, text_pair = usual["text"], usual.get("text_pair")
    if label is None and text == usual.get("text"):
        label = usual.get("label", False if table.roles else None)
    given = {"text": text, "text_pair": text_pair, "label": None if label is False else label, "id": id}
    found = {role: _position(table, role, column) for role, column in given.items() if column is not None}
    require(len(set(found.values())) == len(found), f"{table.name}: one column is given for two roles. Check them.")
    free = {at: alphanumeric(name) for at, name in enumerate(table.header) if at not in found.values()}

    if text is None:
        texts = _obvious_texts(table, free, pair_allowed=text_pair is None, has_header=isinstance(label, str))
        found |= dict(zip(("text", "text_pair"), texts, strict=False))
    free = {at: name for at, name in free.items() if at not in found.values()}
    if id is None and len(ids := _named(free, IDS)) == 1:
        found["id"] = ids[0]
    if label is None:
        labels = _label_candidates(table, free)
        if len(labels) == 1:
            found["label"] = labels[0]
        elif labels and (text is None or _named(free, LABELS)):
            raise _unclear(table, "label", "Name it with label=.")
    if "label" in found and table.header and re.fullmatch(IDS, alphanumeric(name := table.header[found["label"]])):
        values = _values(table, found["label"])
        require(len(set(values)) < len(values), f"{table.name}: {name!r} holds ids. Name the labels with label=.")
    has_words = are_lists(table.filled(found["text"]))
    columns = Columns(found["text"], found.get("text_pair"), found.get("label"), found.get("id"), has_words)
    guessed = {role: name for role, name in columns.names(table).items() if role != "id" and given[role] is None}
    unread = [table.header[at] for at in free if at not in found.values() and text is None and _is_prose(table, at)]
    if unread or any(role != name for role, name in guessed.items()):
        took = ", ".join(f"{name!r} as {role}" for role, name in guessed.items())
        table.note(f"took {took}{f', and did not read {quote_list(unread)}' if unread else ''}.")
    return columns


def _position(table: Table, role: str, column: Column) -> int:
    require(isinstance(column, str | int), f"{role}= takes a column's name or position, not {quoted(column)}.")
    if isinstance(column, int):
        require(0 <= column < table.width, f"{table.name} has columns 0 to {table.width - 1}, so no {role}={column}.")
        return column
    for same in (str.strip, normalise, alphanumeric):
        matches = [at for at, name in enumerate(table.header) if same(name) == same(column)]
        require(len(matches) < 2, f"{table.name} has {len(matches)} columns called {column!r}. Rename all but one.")
        if matches:
            return matches[0]
    raise InputError(
        f"{table.name} has no column {column!r} for {role}=. Its columns are: {quote_list(table.header, 50)}. "
        "In a file without a header, give positions, as in text=0, label=1."
    )


def _obvious_texts(table: Table, free: dict[int, str], *, pair_allowed: bool, has_header: bool) -> list[int]:
    for first, second in PAIRS if pair_allowed else ():
        if len(pair := _named(free, first) + _named(free, second)) == 2 and free[pair[0]] != free[pair[1]]:
            return pair
    named = _named(free, "text") or _named(free, TEXTS)
    candidates = [at for at in named if free[at] == "text" or _is_prose(table, at) or not _is_value(table, at)]
    if not candidates:
        # With no usual name to go by, the first row could as well be data, and would be lost as a header.
        doubtful = table.has_title or (table.width == 1 and table.unit == "line" and not table.is_json)
        require(
            (has_header or not doubtful) and not any(_is_value(table, at) for at in free),
            f"{table.name} may have no header: its table starts with {quote_list(table.header)}. If that is the "
            f"header, name the texts with text=. If not, give positions, as in text=0{', label=1' * (table.width > 1)}"
            ". For plain text to learn a language from, give format='documents'.",
        )
        candidates = [at for at in free if _is_prose(table, at)]
    if len(candidates) != 1:
        raise _unclear(table, "text", "Name it with text=, and for pairs the second one with text_pair=.")
    return candidates


def _label_candidates(table: Table, free: dict[int, str]) -> list[int]:
    others = [at for at in free if at not in _named(free, f"{IDS}|{ROW_NUMBERS}")]
    others = [at for at in others if not re.search(ID_ENDING, normalise(table.header[at]))]
    return _named(free, SURE_LABELS) or _named(free, LABELS) or others


def _is_value(table: Table, at: int) -> bool:
    """Whether a header cell looks like one more of its column's values."""
    name = table.header[at]
    repeated = name != "" and normalise(name) in map(normalise, _values(table, at))
    return repeated or len(name.split()) > 4 or re.fullmatch(r"-?[\d.,]+", name) is not None


def _is_prose(table: Table, at: int) -> bool:
    values = _values(table, at)
    return bool(values) and mean(len(value.split()) for value in values) >= 3 and len(set(values)) > len(values) / 2


def _values(table: Table, at: int) -> list[str]:
    return [text for _, cells in table.sample if (text := as_text(cells[at]))]


def _named(free: dict[int, str], pattern: str) -> list[int]:
    return [at for at, name in free.items() if re.fullmatch(pattern, name)]


def _unclear(table: Table, role: str, remedy: str) -> InputError:
    columns = quote_list(table.header, 50)
    return InputError(f"{table.name}: it is unclear which column is the {role}: {columns}. {remedy}")


def _text_cell(table: Table, number: int, cell: Any, keep_spaces: bool) -> str:
    if isinstance(cell, str):
        if len(cell) > limits.FIELD_CHARACTERS:
            raise InputError(f"{table.place(number)}: a text is over {limits.FIELD_CHARACTERS:,} characters. Split it.")
        return cell if keep_spaces else cell.strip().replace("\xa0", " ")
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{table.place(number)}: the text is {quoted(cell)}. Choose a column of strings with text=.")
    return as_text(cell)
