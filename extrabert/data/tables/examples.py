"""From a table's rows to examples. Every format and every form of label goes through `examples_of`."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from extrabert.data.cells import as_text
from extrabert.data.example import Example
from extrabert.data.labels import is_total
from extrabert.data.splits import Split
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_columns import Answers, LabelOptions, has_answer, label_column
from extrabert.data.tables.table import Table
from extrabert.errors import require


def examples_of(table: Table, columns: Columns, options: LabelOptions) -> Split:
    labels = label_column(table, columns, options)
    rows = _Rows(table.name, table.unit, are_questions=isinstance(labels, Answers))
    passages: dict[str | None, str | None] = {}
    for number, cells in table.rows:
        text, text_pair = columns.texts(table, number, cells, keep_spaces=(False, rows.are_questions))
        rows.numbers.append(number)
        rows.texts.append(text)
        if text_pair is not None:
            # Questions about one passage share its string.
            rows.pairs.append(passages.setdefault(text_pair, text_pair) if rows.are_questions else text_pair)
        if columns.id is not None:
            rows.ids.append(as_text(cells[columns.id]))
        if columns.label is not None:
            rows.labels.append(labels.parse(cells[columns.label], cells, number))

    rows.labels, read = labels.without_missing(rows.labels), len(rows)
    # A table without labels is for prediction, where each row must keep its place.
    if any(label is not None for label in rows.labels):
        _filter(rows, table)
        rows.labels = labels.resolve(rows.labels, lambda index: table.place(rows.numbers[index]))
    return Split(rows, read - len(rows), table.notes, columns.names(table), table.task)


def _filter(rows: "_Rows", table: Table) -> None:
    """Leave out the rows that are not examples, with a note for each reason."""

    def keep(wanted: list[bool], fault: str) -> None:
        if count := wanted.count(False):
            which = f"1 row with {fault}, at" if count == 1 else f"{count:,} rows with {fault}, first at"
            table.note(f"left out {which} {table.unit} {rows.numbers[wanted.index(False)]}.")
            rows.keep(wanted)

    keep([label is not None for label in rows.labels], "no label")
    keep(list(map(rows.has_text, range(len(rows)))), "no text")
    if len(rows) and not rows.are_questions:
        last = rows[-1]
        if is_total(last.text, "".join(last.label)):
            keep([True] * (len(rows) - 1) + [False], "a column's total")
    require(len(rows), f"{table.name}: every labelled row has an empty text. Choose another column with text=.")


class _Rows(Sequence[Example]):
    """Examples kept as columns, in half the memory that an object for each would take. An unused column is empty."""

    def __init__(self, name: str, unit: str, *, are_questions: bool) -> None:
        self.name, self.unit, self.are_questions = name, unit, are_questions
        self.numbers = array("L")
        self.texts: list[Any] = []
        self.pairs: list[Any] = []
        self.labels: list[Any] = []
        self.ids: list[str] = []

    def has_text(self, index: int) -> bool:
        text, pair = self.texts[index], self.pairs[index] if self.pairs else ""
        if self.are_questions and self.pairs and not has_answer(self.labels[index]):
            return bool(pair.strip())  # Without a passage or an answer, a row such as "Total" is no question.
        return bool((text if isinstance(text, str) else "".join(text).strip()) or pair.strip())

    def keep(self, wanted: list[bool]) -> None:
        self.numbers = array("L", compress(self.numbers, wanted))
        for column in (self.texts, self.pairs, self.labels, self.ids):
            column[:] = compress(column, wanted)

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
