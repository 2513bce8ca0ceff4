"""From a user's table to examples."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

from extrabert.data import labels as label_spellings
from extrabert.data.column_names import names_labels
from extrabert.data.columns import Column, Columns, choose_columns, layout_for, text_cell
from extrabert.data.example import Example
from extrabert.data.reading import Reading
from extrabert.data.sources import open_table
from extrabert.data.spare_rows import wanted_rows
from extrabert.data.splits import Split
from extrabert.data.structured import is_structured, structured_examples
from extrabert.data.table import Table, as_text, fold
from extrabert.errors import InputError, listing, quoted, require, require_choice


def read(
    source: Any,
    *,
    text: Column | None = None,
    text_pair: Column | None = None,
    label: Column | Literal[False] | None = None,
    id: Column | None = None,
    labels: Collection[Any] | None = None,
    missing: Collection[Any] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    like: Reading | Mapping[str, str] | None = None,
    label_separator: str | None = None,
    format: str | None = None,
) -> Split:
    """Read a table of texts and labels. The result's `notes` say what was left out or merged.

    Args:
        source: The path of a CSV, TSV, JSON, JSON Lines, Parquet, xlsx, CoNLL, CoNLL-U or SQuAD file, or of a
            gzipped text file; an open file; a DataFrame; a `datasets.Dataset`; or a list of dicts.
        text, text_pair, label, id: A column's name, or its position from 0. Obvious columns are found unasked.
            `label=False` reads no labels.
        labels: The classes, spelled and ordered as the task should have them. Spellings that this lists apart stay
            apart. In a column of lists, it also names numbers by position, or rows of 0 and 1, unless it is a set.
        missing: Labels that mean "no label". Such rows are left out, as those with a blank label are.
        decimal: "." or ",", for a column of numbers such as 1,234 that leaves it open.
        encoding: Of a text file that is not in UTF-8, UTF-16 or a Windows code page.
        sheet: Of a workbook that has several.
        like: Another split's `reading`, or just its `columns`. They come before any guess.
        label_separator: Each of these characters parts the several labels in a cell.
        format: "conll", "conllu", "documents" or "lines", for a text file that does not show it.

    >>> tickets = read("tickets.csv", text="body", label="team")
    """
    require_choice("decimal mark", decimal, [None, ".", ","])
    require(
        labels is None or (isinstance(labels, Collection) and not isinstance(labels, str)),
        f"labels must list the classes, as in ['no', 'yes'], not {quoted(labels)}. To name a column, use label=.",
    )
    if label_separator is not None:
        label_separator = str(label_separator).replace("\\n", "\n").replace("\\t", "\t")
        require(not any(map(str.isalnum, label_separator)), "label_separator= takes marks such as ',', not letters.")
    like = like if isinstance(like, Reading) else Reading(like or {})
    marks = [missing] if isinstance(missing, str | int | float) else like.missing if missing is None else missing
    label_separator = like.label_separator if label_separator is None else label_separator
    layout = layout_for(text, like=[like], format=format, may_be_prose=label is False)
    with open_table(source, layout, encoding, sheet) as table:
        columns = choose_columns(table, text, text_pair, label, id, like.columns)
        sampled = len(table.header)
        if label_separator or is_structured(table, columns):
            split = structured_examples(table, columns, labels, marks, label_separator)
        else:
            split = examples_of(table, columns, labels, marks, decimal, like.decimal)
        split.reading = replace(
            split.reading,
            missing=tuple(map(as_text, marks)),
            label_separator=label_separator,
            decimal=decimal or like.decimal,
            encoding=encoding or like.encoding,
            sheet=sheet or like.sheet,
            format=format or like.format,
            label_guessed=label is None,
        )
        late = [name for name in table.header[sampled:] if names_labels(name) and columns.label is None]
        require(
            label is False or not late, f"{table.name}: {listing(late)} is in none of the first records. Add it there."
        )
        return split


def examples_of(
    table: Table,
    columns: Columns,
    labels: Collection[Any] | None = None,
    missing: Collection[Any] = (),
    decimal: str | None = None,
    earlier_decimal: str | None = None,
) -> Split:
    rows = _Rows(table, columns)
    counts = Counter(rows.labels)
    listed = set(map(as_text, () if labels is None else labels))
    keys = set(map(label_spellings.label_key, missing))
    unlabelled = [spelling for spelling in counts if keys and label_spellings.label_key(spelling) in keys]
    for spelling in ["", *unlabelled, *_usual_marks_of_no_label(table, columns, counts.keys() - listed)]:
        del counts[spelling]
    kept = set(map(label_spellings.label_key, listed))
    if not_available := [s for s in label_spellings.not_available(counts) if label_spellings.label_key(s) not in kept]:
        table.notes.append(
            f"{table.name}: among numbers, took {listing(not_available)} for no label. To keep it, give labels=."
        )
    for spelling in not_available:
        del counts[spelling]

    notes = table.notes
    skipped = 0
    if counts:
        # Without labels the rows are for prediction, where each must keep its place.
        has_label = (spelling in counts for spelling in rows.labels)
        has_text = map(any, zip(rows.texts, rows.pairs or rows.texts, strict=True))
        skipped = rows.keep(wanted_rows(table, rows.numbers, has_label, has_text, rows.is_total))
        counts = Counter(rows.labels)

    def place(spelling: str) -> str:
        return table.place(rows.numbers[rows.labels.index(spelling)])

    if labels is not None:
        label_of = label_spellings.match(counts, labels, place)
        table.task["labels"] = label_spellings.in_given_order(labels)
    else:
        # Semicolons come from spreadsheets that write a thousand as 1.000.
        usual_decimal = None if table.separator == ";" else "."
        if earlier_decimal and label_spellings.fit_decimal_mark(counts, earlier_decimal):
            decimal = decimal or earlier_decimal
        label_of = label_spellings.interpret(counts, rows.numbers_as_such, decimal, usual_decimal, place)
        if commas := [spelling for spelling, label in label_of.items() if "," in spelling and label != spelling]:
            notes.append(f"{table.name}: read labels such as {commas[0]!r} as {label_of[commas[0]]!r}.")
    if labels is None and (joined := label_spellings.joined(counts)):
        notes.append(
            f"{table.name}: took {joined!r} as one label. If it lists several labels, set the label separator."
        )
    if merged := label_spellings.merges(label_of):
        notes.append(f"{table.name}: read the labels {'; '.join(merged)}.")
    rows.labels = list(map(label_of.get, rows.labels))
    return Split(rows, skipped, notes, columns.names(table), table.task)


def _usual_marks_of_no_label(table: Table, columns: Columns, spellings: Collection[str]) -> list[str]:
    """SNLI's "-", unless it is the opposite of "+"; and the hub's -1, where it cannot be a class."""
    entailment = bool(table.header) and fold(table.header[columns.text]) == "premise"
    marks = {"-": "+" not in spellings, "-1": entailment or set(spellings) == {"-1"}}
    return [mark for mark, means_none in marks.items() if means_none and mark in spellings]


class _Rows(Sequence[Example]):
    """Examples kept as columns, in half the memory that an object for each would take."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self.name, self.unit = table.name, table.unit
        self.numbers = array("L")
        self.texts: list[str] = []
        self.pairs: list[str] = []
        self.labels: list[Any] = []
        self.ids: list[str] = []
        self.numbers_as_such: dict[str, float] = {}
        shared: dict[str, str] = {}
        for number, cells in table.rows:
            self.numbers.append(number)
            self.texts.append(text_cell(table, number, cells[columns.text]))
            if columns.text_pair is not None:
                self.pairs.append(text_cell(table, number, cells[columns.text_pair]))
            if columns.id is not None:
                self.ids.append(as_text(cells[columns.id]))
            if columns.label is not None:
                spelling = as_text(cell := cells[columns.label])
                if not isinstance(cell, str):
                    if isinstance(cell, Sized):
                        raise InputError(f"{table.place(number)}: the label is {quoted(cell)}. Give one for each row.")
                    if isinstance(cell, float) and math.isfinite(cell):
                        self.numbers_as_such[spelling] = cell
                self.labels.append(shared.setdefault(spelling, spelling))

    def is_total(self, index: int) -> bool:
        return label_spellings.is_total(self.texts[index], self.labels[index])

    def keep(self, wanted: list[bool]) -> int:
        """Leave out the other rows, and return their number."""
        left_out = wanted.count(False)
        if left_out:
            self.numbers = array("L", compress(self.numbers, wanted))
            for column in (self.texts, self.pairs, self.labels, self.ids):
                column[:] = compress(column, wanted)
        return left_out

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return list(map(self._example, chosen)) if isinstance(chosen, range) else self._example(chosen)

    def _example(self, index: int) -> Example:
        return Example(
            self.texts[index],
            self.pairs[index] if self.pairs else None,
            self.labels[index] if self.labels else None,
            self.ids[index] or None if self.ids else None,
            origin=f"{self.name}, {self.unit} {self.numbers[index]}",
        )
