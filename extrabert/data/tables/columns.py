"""Which columns of a table hold the texts, the labels and the id."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from extrabert.data import limits
from extrabert.data.cells import alphanumeric, as_text, is_list, normalise
from extrabert.data.reading import ColumnNames, Reading
from extrabert.data.tables import guessing
from extrabert.data.tables.column_names import IDS, LABELS, PAIRS, SURE_LABELS, TEXTS, usual_roles
from extrabert.data.tables.header import FORMATS, Layout
from extrabert.data.tables.literals import are_lists, parse_literal
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, quoted, require, require_choice

Column = str | int
"""A name, or a position from 0."""
OneOrMore = Column | Sequence[Column]


@dataclass(frozen=True)
class Columns:
    """Positions in a row. Several for `text` are joined, and several for `label` each hold a 0 or 1."""

    text: tuple[int, ...]
    text_pair: int | None
    label: tuple[int, ...]
    id: int | None
    split: int | None = None
    has_words: bool = False
    """Each text is a list of words."""

    def names(self, table: Table) -> dict[str, str | tuple[str, ...]]:
        """By role. A file without a header has none."""
        roles = {"text": self.text, "text_pair": [self.text_pair], "label": self.label, "id": [self.id]}
        names = {
            role: tuple(table.header[at] for at in roles[role] if table.header and at is not None) for role in roles
        }
        return {role: own[0] if len(own) == 1 else own for role, own in names.items() if own}

    def plain_name(self, table: Table, role: str) -> str:
        return alphanumeric(str(self.names(table).get(role, "")))

    def texts(self, table: Table, number: int, cells: list[Any], keep_spaces: tuple[bool, bool]) -> tuple[Any, Any]:
        """A row's text or list of words, and its second text or None. Character offsets need their spaces kept."""
        text = parse_literal(cells[self.text[0]]) if self.has_words else cells[self.text[0]]
        if len(self.text) > 1:
            text = join_texts([_text_cell(table, number, cells[at], keep_spaces=False) for at in self.text])
        elif self.has_words and is_list(text):
            if any(map(is_list, text)):
                raise InputError(f"{table.place(number)}: the text is nested. Give a flat list of words.")
            text = [str(word) if isinstance(word, str) else as_text(word) for word in text]
        else:
            text = _text_cell(table, number, text, keep_spaces[0])
        if self.text_pair is None:
            return text, None
        return text, _text_cell(table, number, cells[self.text_pair], keep_spaces[1])


def join_texts(texts: Sequence[str]) -> str:
    return "\n".join(filter(None, texts))


def as_several(columns: OneOrMore) -> Sequence[Column]:
    """A DataFrame's `columns` count as a list."""
    return list(columns) if is_list(columns) else [columns]  # type: ignore[arg-type, list-item]


def layout_for(
    text: OneOrMore | None,
    *,
    like: Collection[Reading] = (),
    long_rows: bool = False,
    format: str | None = None,
    may_be_prose: bool = False,
) -> Layout:
    """`like` says how related files were read. Their names for the text show a header too."""
    known = {alphanumeric(name) for reading in like for name in reading.names("text")} - {""}
    text = None if text is None else next(iter(as_several(text)), None)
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
    text: OneOrMore | None,
    text_pair: Column | None,
    label: OneOrMore | Literal[False] | None,
    id: Column | None,
    like: ColumnNames | None = None,
    split: Column | Literal[False] | None = False,
) -> Columns:
    """Look up the columns that are given, and find the obvious ones for the rest. False wants none.

    `like` names the columns of a related file. Where this one has them too, they overrule any guess.
    """
    require(table.sample, f"{table.name} has a header but no rows. Give a file with at least one example.")
    related = Reading(like or {})
    has_related_pair = bool(_shared(table, related, "text_pair")) == ("text_pair" in related.columns)
    if text is None and text_pair is None and has_related_pair and (text := _shared(table, related, "text")):
        text_pair = next(iter(related.names("text_pair")), None)
    label = _shared(table, related, "label") if label is None else label
    asked = None if label is None or label is False else _positions(table, "label", label)[0]
    usual = table.roles or usual_roles(table, asked, labelled=label is not False)
    if text is None and text_pair is None and "text" in usual:
        text, text_pair = usual["text"], usual.get("text_pair")
    label_is_guessed = label is None
    if label is None and (text is None or as_several(text) == [usual.get("text")]):
        label = usual.get("label", False if table.is_one_task else None)
    given = {"text": text, "text_pair": text_pair, "label": label, "id": id, "split": split}
    named = {role: columns for role, columns in given.items() if columns is not None and columns is not False}
    found = {role: _positions(table, role, columns) for role, columns in named.items()}
    _require_one_role_each(table, [at for positions in found.values() for at in positions])

    def free() -> dict[int, str]:
        taken = {at for positions in found.values() for at in positions}
        return {at: alphanumeric(name) for at, name in enumerate(table.header) if at not in taken}

    if "split" not in found:
        found["split"] = guessing.split_column(table, free())
    if text is None:
        has_header = "label" in named and isinstance(as_several(named["label"])[0], str)
        texts = guessing.texts(table, free(), pair_allowed=text_pair is None, has_header=has_header)
        found |= {role: (at,) for role, at in zip(("text", "text_pair"), texts, strict=False)}
    if id is None and len(ids := guessing.named(free(), IDS)) == 1:
        found["id"] = (ids[0],)
    if label is None:
        negatives = guessing.negatives(table, free()) if "text_pair" in found else ()
        found["label"] = negatives or guessing.labels(table, free(), text_is_named=text is not None)
    if label_is_guessed and not table.is_one_task:
        guessing.note_other_labels(table, found.get("label", ()), free())
    for at in found.get("label", ()):
        guessing.refuse_ids(table, at)

    [pair, id_column, split_column] = (next(iter(found.get(role, ())), None) for role in ("text_pair", "id", "split"))
    has_words = len(found["text"]) == 1 and are_lists(table.filled(found["text"][0]))
    if split is False and split_column is not None:
        if label is not False:
            guessing.note_unused_split(table, split_column)
        split_column = None
    columns = Columns(found["text"], pair, found.get("label", ()), id_column, split_column, has_words)
    guessed = {role: name for role, name in columns.names(table).items() if role != "id" and given[role] is None}
    unread = [table.header[at] for at in free() if text is None and guessing.is_prose(table, at)]
    if unread or any(role != name for role, name in guessed.items()):
        took = ", ".join(f"{quote_list(as_several(name))} as {role}" for role, name in guessed.items())
        table.note(f"took {took}{f', and did not read {quote_list(unread)}' if unread else ''}.")
    return columns


def split_position(table: Table, split: Column | Literal[False] | None) -> int | None:
    if split is None:
        return next(iter(guessing.split_column(table, dict(enumerate(map(alphanumeric, table.header))))), None)
    return None if split is False else _position(table, "split", split)


def _shared(table: Table, related: Reading, role: str) -> tuple[str, ...] | None:
    """The related file's columns for a role, if this one has them. With only some, answers would quietly be worse."""
    names, header = related.names(role), set(map(alphanumeric, table.header))
    lacking = [name for name in names if alphanumeric(name) not in header]
    require(
        len(lacking) in (0, len(names)),
        f"{table.name} lacks {quote_list(lacking)}{table.in_header}, but the {role} was read from {quote_list(names)}. "
        f"Add that, or name this file's own with {role}=.",
    )
    return names if names and not lacking else None


def _positions(table: Table, role: str, columns: OneOrMore) -> tuple[int, ...]:
    several = as_several(columns)
    is_valid = len(several) == 1 or (several and role in ("text", "label"))
    require(is_valid, f"{role}= takes a column's name or position, not {quoted(columns)}.")
    return tuple(_position(table, role, column) for column in several)


def _position(table: Table, role: str, column: Column) -> int:
    require(isinstance(column, str | int), f"{role}= takes a column's name or position, not {quoted(column)}.")
    if isinstance(column, int) and (0 <= column < table.width or str(column) not in table.header):
        require(0 <= column < table.width, f"{table.name} has columns 0 to {table.width - 1}, so no {role}={column}.")
        return column
    for same in (str.strip, normalise, alphanumeric):
        matches = [at for at, name in enumerate(table.header) if same(name) == same(str(column))]
        require(
            len(matches) < 2,
            f"{table.name} has {len(matches)} columns called {column!r}{table.in_header}. Rename all but one.",
        )
        if matches:
            return matches[0]
    raise InputError(
        f"{table.name} has no column {column!r}{table.in_header} for {role}=. Its columns are: "
        f"{quote_list(table.header, 50)}. In a file without a header, give positions, as in text=0, label=1."
    )


def _require_one_role_each(table: Table, positions: list[int]) -> None:
    for at in positions:
        require(
            positions.count(at) == 1,
            f"{table.name}: the column {table.name_of(at)!r}{table.in_header} is given twice, or for two roles. "
            "Give it once.",
        )


def _text_cell(table: Table, number: int, cell: Any, keep_spaces: bool) -> str:
    if isinstance(cell, str):
        if len(cell) > limits.FIELD_CHARACTERS:
            raise InputError(f"{table.place(number)}: a text is over {limits.FIELD_CHARACTERS:,} characters. Split it.")
        return cell if keep_spaces else cell.strip().replace("\xa0", " ")
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{table.place(number)}: the text is {quoted(cell)}. Choose a column of strings with text=.")
    return as_text(cell)
