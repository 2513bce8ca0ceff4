"""The three forms that a label column takes: one label, a list of labels or tags, and answers to a question.

Each form has two steps. `parse` reads one cell, and `resolve` turns the whole column's spellings into labels.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import ABSENT, alphanumeric, as_text, is_blank, is_list, normalise
from extrabert.data.tables.column_names import PASSAGES, are_yes_or_no
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.literals import are_lists, parse_literal
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, quoted

PlaceOf = Callable[[int], str]
"""The file and line of a row, by its index."""


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `read` that concern labels. `usual_decimal` is the mark of an earlier, related file."""

    labels: Collection[Any] | None = None
    missing: Collection[Any] = ()
    decimal: str | None = None
    usual_decimal: str | None = None
    separator: str | None = None


def label_column(table: Table, columns: Columns, options: LabelOptions) -> "LabelColumn":
    cells = table.filled(columns.label)
    names = {role: alphanumeric(name) for role, name in columns.names(table).items()}
    named_as_answers = names.get("text_pair") in PASSAGES and names.get("label", "answer") in ("answer", "answers")
    if (named_as_answers and not are_yes_or_no(cells)) or any(_is_answer(parse_literal(cell)) for cell in cells):
        return Answers(table, columns, options)
    has_lists = any(is_list(parse_literal(cell)) for cell in cells) if columns.has_words else are_lists(cells)
    return (LabelLists if options.separator or has_lists else SingleLabels)(table, columns, options)


class LabelColumn:
    """A parsed label is None where the row has none."""

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        self.table, self.columns, self.options = table, columns, options
        self.missing = set(map(spellings.label_key, options.missing))
        self.listed = () if options.labels is None else options.labels

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> Any:
        raise NotImplementedError

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        """Test sets hide their labels by leaving the whole column empty."""
        return parsed if any(parsed) else [None] * len(parsed)

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        return parsed

    def _is_missing(self, cell: Any) -> bool:
        return cell is None or (isinstance(cell, str) and spellings.label_key(cell) in self.missing)

    def _note_merges(self, label_of: Mapping[str, Any]) -> None:
        if merged := spellings.merges(label_of):
            self.table.note(f"read the labels {'; '.join(merged)}.")


class SingleLabels(LabelColumn):
    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        self.stored_numbers: dict[str, float] = {}
        self.distinct: dict[str, str] = {}

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> str:
        spelling = as_text(cell)
        if not isinstance(cell, str):
            if isinstance(cell, Sized):
                raise InputError(f"{self.table.place(number)}: the label is {quoted(cell)}. Give one for each row.")
            if isinstance(cell, float) and math.isfinite(cell):
                self.stored_numbers[spelling] = cell
        return self.distinct.setdefault(spelling, spelling)  # Rows share one string, which saves memory.

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        listed = set(map(spellings.label_key, self.listed))
        counts = Counter(parsed)
        keys = {spelling: spellings.label_key(spelling) for spelling in counts} if self.missing or listed else {}
        # SNLI writes "-" for no label, and the hub -1. Each is a class where the other labels suggest so.
        is_entailment = normalise(self.columns.names(self.table).get("text", "")) == "premise"
        usual = ["-"] * ("+" not in counts) + ["-1"] * (is_entailment or set(counts) == {"-1"})
        for spelling in list(counts):
            is_usual_mark = spelling in usual and keys.get(spelling) not in listed
            if not spelling or keys.get(spelling) in self.missing or is_usual_mark:
                del counts[spelling]
        if marks := [mark for mark in spellings.not_available(counts) if keys.get(mark) not in listed]:
            self.table.note(f"among numbers, took {quote_list(marks)} for no label. To keep it, give labels=.")
        kept = {spelling: spelling for spelling in counts if spelling not in marks}
        return list(map(kept.get, parsed))

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        table, options, counts = self.table, self.options, Counter(parsed)

        def place(spelling: str) -> str:
            return place_of(parsed.index(spelling))

        if options.labels is not None:
            label_of = spellings.match(counts, options.labels, place, by_position=self.columns.has_words)
            table.task["labels"] = spellings.in_given_order(options.labels)
        else:
            fits = options.usual_decimal and spellings.fit_decimal_mark(counts, options.usual_decimal)
            decimal = options.decimal or (options.usual_decimal if fits else None)
            # Semicolons come from spreadsheets that write a thousand as 1.000.
            label_of = spellings.interpret(counts, self.stored_numbers, decimal, table.separator != ";", place)
            if commas := [spelling for spelling, label in label_of.items() if "," in spelling and label != spelling]:
                table.note(f"read labels such as {commas[0]!r} as {label_of[commas[0]]!r}.")
            if joined := spellings.joined(counts):
                table.note(f"took {joined!r} as one label. If it lists several labels, set the label separator.")
        self._note_merges(label_of)
        return list(map(label_of.get, parsed))


class LabelLists(LabelColumn):
    """Several labels for a text, or a tag for each word. An empty string is an empty list, and null is no label."""

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> list[str] | None:
        place, separator, cell = self.table.place, self.options.separator, _plain(cell)
        if self._is_missing(cell):
            return None
        if separator and cell == "-" and "-" not in map(as_text, self.listed):
            return []
        parts = parse_literal(cell)
        if isinstance(parts, str) and separator:
            parts = [part for part in re.split(f"[{re.escape(separator)}]", parts) if part.strip()]
        elif not is_list(parts):
            # A spreadsheet turns 4,27 into a number, and 4,20 into the same number as 4,2.
            if isinstance(parts, float) and not parts.is_integer():
                remedy = "Format that column as text, and retype them."
                raise InputError(f"{place(number)}: the labels were saved as the number {parts}. {remedy}")
            parts = [] if is_blank(parts) else [parts]
        if any(is_list(part) or isinstance(part, Mapping) or is_blank(part) for part in parts):
            raise InputError(f"{place(number)}: the label is {quoted(parts)}. Give a flat list of names or numbers.")
        return list(map(as_text, parts))

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        given, are_tags = self.options.labels, self.columns.has_words
        if given is not None and not isinstance(given, set | frozenset) and not are_tags:
            parsed = _named_marks(parsed, list(map(as_text, given)), place_of)
        counts = Counter(spelling for row in parsed for spelling in row)

        def place(spelling: str) -> str:
            return place_of(next(index for index, row in enumerate(parsed) if spelling in row))

        if given is not None:
            label_of = spellings.match(counts, given, place, by_position=True)
            self.table.task["labels"] = spellings.in_given_order(given)
        elif are_tags and not all(map(str.isdecimal, counts)) and not spellings.mostly_entity_tags(counts):
            # In other tag sets, such as a treebank's, letter case can carry meaning.
            label_of = {spelling: spelling for spelling in counts}
        else:
            label_of = spellings.interpret(counts, {}, ".", True, place)
        self._note_merges(label_of)
        return [list(map(label_of.get, row)) for row in parsed]


class Answers(LabelColumn):
    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        table.task["kind"] = "question_answering"
        positions = {alphanumeric(name): at for at, name in enumerate(table.header)}
        self.start_column, self.impossible_column = positions.get("answerstart"), positions.get("isimpossible")
        self.some_are_impossible = False

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> Any:
        if self._is_missing(cell := _plain(cell)):
            return None
        if self.impossible_column is not None:
            self.some_are_impossible |= normalise(as_text(row[self.impossible_column])) in ("true", "1")
        if not isinstance(cell, str | int | float):
            return cell
        # A cell such as "[1]" is an answer's text, unless it spells out whole answers, or none.
        literal = parse_literal(cell)
        if literal == [] or _is_answer(literal) or (is_list(literal) and isinstance(literal[0], str)):
            return literal
        text = cell if isinstance(cell, str) else as_text(cell)
        start = None if self.start_column is None else row[self.start_column]
        return text if is_blank(start) or is_blank(text) else [{"text": text, "answer_start": start}]

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        return parsed if self.some_are_impossible or any(map(has_answer, parsed)) else [None] * len(parsed)


def has_answer(label: Any) -> bool:
    return bool(label.get("text", label) if isinstance(label, Mapping) else label)


def _is_answer(cell: Any) -> bool:
    first = cell[0] if is_list(cell) and len(cell) else cell
    return isinstance(first, Mapping) and "text" in first


def _named_marks(rows: list[list[str]], names: list[str], place_of: PlaceOf) -> list[list[str]]:
    """Turn multi-hot rows into the names of the labels that apply. Other rows stay as they are."""
    if not spellings.are_multi_hot(rows, len(names)):
        return rows
    for index, row in enumerate(rows):
        if len(row) != len(names):
            counts = f"{len(row)} marks for {len(names)} labels"
            raise InputError(f"{place_of(index)}: it has {counts}. Give a 0 or 1 for each.")
    return [[name for name, mark in zip(names, row, strict=True) if spellings.MARKS[normalise(mark)]] for row in rows]


def _plain(cell: Any) -> Any:
    """Arrays become lists, and every form of null becomes None."""
    if isinstance(cell, Mapping):
        return {key: _plain(part) for key, part in cell.items()}
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return None if cell is ABSENT or (is_blank(cell) and not isinstance(cell, str)) else cell
