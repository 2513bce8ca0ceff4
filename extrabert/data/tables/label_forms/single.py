"""One label in each cell."""

import math
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import as_text
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions, PlaceOf
from extrabert.data.tables.label_forms.lists import LabelLists
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, quoted

# A rare cell such as "billing, shipping" is more likely a labeller's doubt than a list.
_MIN_SHARE_OF_LISTS = 0.05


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

    def reconsider(self, parsed: list[Any]) -> tuple[LabelColumn, list[Any]]:
        if (separator := self._separator(Counter(filter(None, parsed)))) is None:
            return self, parsed
        lists = LabelLists(self.table, self.columns, replace(self.options, separator=separator))
        return lists, list(map(lists.parts, parsed))

    def _separator(self, counts: Counter[str]) -> str | None:
        given = self.options.separator
        # Ratings such as 1,5 and 2,5 look like lists too.
        if given == "" or spellings.fit_decimal_mark(counts, ","):
            return None
        if given is not None:
            return given if any(mark in spelling for spelling in counts for mark in given) else None
        joined = [] if self.options.labels is not None else spellings.joined(counts)
        if not joined or sum(counts[spelling] for spelling in joined) < _MIN_SHARE_OF_LISTS * counts.total():
            return None
        self.table.note_on_labels(
            f"took cells such as {joined[0]!r} as several labels. If each is one, give label_separator=''."
        )
        return "".join(mark for mark in spellings.LIST_MARKS if any(mark in spelling for spelling in joined))

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        listed = set(map(spellings.label_key, self.listed))
        counts = Counter(parsed)
        keys = {spelling: spellings.label_key(spelling) for spelling in counts} if self.missing or listed else {}
        # SNLI writes "-" for no label, and the hub -1. Each is a class where the other labels suggest so.
        is_entailment = self.columns.plain_name(self.table, "text") == "premise"
        usual = ["-"] * ("+" not in counts) + ["-1"] * (is_entailment or set(counts) == {"-1"})
        for spelling in list(counts):
            is_usual_mark = spelling in usual and keys.get(spelling) not in listed
            if not spelling or keys.get(spelling) in self.missing or is_usual_mark:
                del counts[spelling]
        if marks := [mark for mark in spellings.not_available(counts) if keys.get(mark) not in listed]:
            self.table.note_on_labels(
                f"among numbers, took {quote_list(marks)} for no label. To keep it, give labels=."
            )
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
                table.note_on_labels(f"read labels such as {commas[0]!r} as {label_of[commas[0]]!r}.")
            if options.separator is None and (joined := spellings.joined(counts)):
                table.note_on_labels(
                    f"took {joined[0]!r} as one label. If it lists several labels, set the label separator."
                )
        self._note_merges(label_of)
        return list(map(label_of.get, parsed))
