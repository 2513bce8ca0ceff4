"""From a table's rows to examples. Every format and every form of label goes through `examples_of`."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import compress
from typing import Any

from extrabert.data.cells import alphanumeric, as_text
from extrabert.data.example import Example
from extrabert.data.labels import is_total, looks_numeric
from extrabert.data.reading import Reading
from extrabert.data.splits import Split
from extrabert.data.tables.column_names import PARTS, TEXTS, names_labels
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.answers import Answers, has_answer
from extrabert.data.tables.label_forms.base import LabelOptions
from extrabert.data.tables.label_forms.choosing import label_form
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quoted, require


def examples_of(table: Table, columns: Columns, options: LabelOptions) -> tuple[Split, Split, Split]:
    """Train, dev and test. The first has the notes and, without a split column, all the examples."""
    labels = label_form(table, columns, options)(table, columns, options)
    rows = _Rows(table.name, table.unit, are_questions=isinstance(labels, Answers))
    passages: dict[str | None, str | None] = {}
    for number, cells in table.rows:
        text, text_pair = columns.texts(table, number, cells, keep_spaces=labels.has_offsets)
        rows.numbers.append(number)
        rows.texts.append(text)
        if text_pair is not None:
            # Questions about one passage share its string.
            rows.pairs.append(passages.setdefault(text_pair, text_pair) if rows.are_questions else text_pair)
        if columns.id is not None:
            rows.ids.append(as_text(cells[columns.id]))
        if columns.split is not None:
            rows.parts.append(as_text(cells[columns.split]))
        if columns.label:
            rows.labels.append(labels.parse(cells[columns.label[0]], cells, number))

    labels, rows.labels = labels.reconsider(rows.labels)
    rows.labels, read = labels.without_missing(rows.labels), len(rows)
    # A table without labels is for prediction, where each row must keep its place.
    if any(label is not None for label in rows.labels):
        _filter(rows, table)
        rows.labels = labels.resolve(rows.labels, lambda index: table.place(rows.numbers[index]))

    train, dev, test = _divide(rows, table, columns.split)
    reading = Reading(columns.names(table), label_separator=labels.options.separator)
    as_split = partial(Split, task=table.task, reading=reading)
    return as_split(train, read - len(rows), table.notes), as_split(dev), as_split(test)


def _filter(rows: "_Rows", table: Table) -> None:
    """Leave out the rows that are not examples, with a note for each reason."""

    def keep(wanted: list[bool], fault: str, note: Callable[[str], None] = table.note) -> None:
        if count := wanted.count(False):
            which = f"1 row with {fault}, at" if count == 1 else f"{count:,} rows with {fault}, first at"
            note(f"left out {which} {table.unit} {rows.numbers[wanted.index(False)]}.")
            rows.keep(wanted)

    keep([label is not None for label in rows.labels], "no label", table.note_on_labels)
    keep(list(map(rows.has_text, range(len(rows)))), "no text")
    if len(rows) and not rows.are_questions:
        if not table.header and (header := _stray_header(rows)) is not None:
            keep([index != header for index in range(len(rows))], "the columns' names")
        last = rows[-1]
        if is_total(last.text, "".join(part for part in last.label if isinstance(part, str))):
            keep([True] * (len(rows) - 1) + [False], "a column's total")
    require(len(rows), f"{table.name}: every labelled row has an empty text. Choose another column with text=.")


def _stray_header(rows: "_Rows") -> int | None:
    """Sorting or shuffling a file moves its header among the rows, where its label is the only one of its kind."""
    if not isinstance(rows.labels[0], str):
        return None
    counts = Counter(rows.labels)
    words = {label for label in counts if not looks_numeric(label)}
    for index in (index for index, label in enumerate(rows.labels) if counts[label] == 1):
        text, label = rows.texts[index], rows.labels[index]
        if isinstance(text, str) and len(text.split()) <= 2 and label in words:
            is_only_word = len(words) == 1 and len(counts) > 2 and re.fullmatch(r"[^\W\d]{2}[\w ]*", label)
            if re.fullmatch(TEXTS, alphanumeric(text)) or names_labels(label) or is_only_word:
                return index
    return None


def _divide(rows: "_Rows", table: Table, column: int | None) -> list[Sequence[Example]]:
    """Into train, dev and test."""
    if column is None:
        return [rows, [], []]
    part_of = {spelling: PARTS.get(alphanumeric(spelling)) for spelling in dict.fromkeys(rows.parts)}
    for spelling in (spelling for spelling, part in part_of.items() if part is None):
        raise InputError(
            f"{table.place(rows.numbers[rows.parts.index(spelling)])}: the column {table.name_of(column)!r} has "
            f"{quoted(spelling)}, and not train, dev or test. Correct it, or ignore that column with split=False."
        )
    parts = {name: copy(rows) for name in ("train", "dev", "test")}
    for name, part in parts.items():
        part.keep([part_of[spelling] == name for spelling in rows.parts])
    table.note(f"the column {table.name_of(column)!r} says which rows are for training, dev and test.")
    return list(parts.values())


class _Rows(Sequence[Example]):
    """Examples kept as columns, in half the memory that an object for each would take. An unused column is empty."""

    def __init__(self, name: str, unit: str, *, are_questions: bool) -> None:
        self.name, self.unit, self.are_questions = name, unit, are_questions
        self.numbers = array("L")
        self.texts: list[Any] = []
        self.pairs: list[Any] = []
        self.labels: list[Any] = []
        self.ids: list[str] = []
        self.parts: list[str] = []

    def has_text(self, index: int) -> bool:
        text, pair = self.texts[index], self.pairs[index] if self.pairs else ""
        if self.are_questions and self.pairs and not has_answer(self.labels[index]):
            return bool(pair.strip())  # Without a passage or an answer, a row such as "Total" is no question.
        return bool((text if isinstance(text, str) else "".join(text).strip()) or pair.strip())

    def keep(self, wanted: list[bool]) -> None:
        self.numbers = array("L", compress(self.numbers, wanted))
        columns: list[list[Any]] = [self.texts, self.pairs, self.labels, self.ids, self.parts]
        self.texts, self.pairs, self.labels, self.ids, self.parts = (list(compress(c, wanted)) for c in columns)

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return list(map(self._example, chosen)) if isinstance(chosen, range) else self._example(chosen)

    def _example(self, index: int) -> Example:
        id = self.ids[index] or None if self.ids else None
        origin = f"{self.name}, {self.unit} {self.numbers[index]}"
        origin += f" (id {id})" if id and self.are_questions else ""
        pair, label = self.pairs[index] if self.pairs else None, self.labels[index] if self.labels else None
        return Example(self.texts[index], pair, label, id, origin=origin)
