"""A list of entities for each text, as character spans."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import as_text, is_blank, is_list
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions, PlaceOf, plain
from extrabert.data.tables.label_forms.offsets import OffsetMender
from extrabert.data.tables.literals import parse_literal
from extrabert.data.tables.spans import as_span
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quoted, require

_TWO_LETTERS = re.compile("[A-Za-z]{2}")


class Entities(LabelColumn):
    """An empty string is a text without entities, and null is no label."""

    has_offsets = (True, False)

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        require(
            len(columns.text) == 1 and columns.text_pair is None and not columns.has_words,
            f"{table.name}: its entities count the characters of one text. Name a single column of strings with text=.",
        )
        table.task["kind"] = "tagging"
        self.mender = OffsetMender(table)
        self.inside_words: list[str] = []

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> list[dict[str, Any]] | None:
        if self._is_missing(cell := plain(cell)):
            return None
        values = [] if is_blank(cell) else parse_literal(cell)
        spans = [self._span(value, row, number) for value in (values if is_list(values) else [values])]
        distinct = {(span["start"], span["end"], span["label"]): span for span in spans}
        return [distinct[key] for key in sorted(distinct)]

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        counts = Counter(span["label"] for spans in parsed for span in spans)
        if len(self.inside_words) > counts.total() / 2:
            raise InputError(
                f"{self.inside_words[0]}, and most others do too. Count characters from 0, and not words or bytes; "
                "and let an end be one past the last character."
            )
        if self.inside_words:
            self.table.notes.append(f"{self.inside_words[0]}, as {len(self.inside_words):,} do in all.")
        self.mender.note()
        overlap = (any(a["end"] > b["start"] for a, b in pairwise(spans)) for spans in parsed)
        if rows := [index for index, overlaps in enumerate(overlap) if overlaps]:
            self.table.notes.append(
                f"{place_of(rows[0])}: entities overlap in {len(rows):,} text(s) from here on. All are scored, but "
                "only the longest can be learnt."
            )

        def place(spelling: str) -> str:
            return place_of(next(at for at, spans in enumerate(parsed) if any(s["label"] == spelling for s in spans)))

        if self.listed:
            names = (re.sub("^[BIMESLU]-", "", as_text(name)) for name in spellings.in_given_order(self.listed))
            types = [name for name in dict.fromkeys(names) if name != "O"]
            label_of = spellings.match(counts, types, place, by_position=True)
            self.table.task["labels"] = ["O", *(f"{prefix}-{name}" for name in types for prefix in "BI")]
        else:
            label_of = spellings.interpret(counts, {}, ".", True, place)
        self._note_merges(label_of)
        return [[span | {"label": as_text(label_of[span["label"]])} for span in spans] for spans in parsed]

    def _span(self, value: Any, row: Sequence[Any], number: int) -> dict[str, Any]:
        place, text = self.table.place(number), row[self.columns.text[0]]
        text = text if isinstance(text, str) else as_text(text)
        if (span := as_span(value)) is None:
            raise InputError(f"{place}: {quoted(value)} is no entity. Give each one its start, end and label.")
        start, end, own_text = span["start"], span["end"], span["text"]
        if isinstance(own_text, str) and own_text.strip() and text[start:end].split() != own_text.split():
            start = self.mender.start_of(own_text, start, text, number)
            end = start + len(own_text)
            require(
                text[start:end] == own_text,
                f"{place}: the entity {quoted(own_text)} is not at character {start} of its text. Correct its start.",
            )
        found = text[start:end]
        require(
            start >= 0 and end <= len(text) and found.strip(),
            f"{place}: the entity from {start} to {end} holds nothing of a text of {len(text)} characters. Correct it.",
        )
        # Labellers often select the space beside a word too.
        start, found = start + len(found) - len(found.lstrip()), found.strip()
        end = start + len(found)
        if any(edge and _TWO_LETTERS.match(text, edge - 1) for edge in (start, end)):
            self.inside_words.append(f"{place}: the entity {quoted(found)} starts or ends inside a word")
        return {"text": found, "label": as_text(span["label"]), "start": start, "end": end}
