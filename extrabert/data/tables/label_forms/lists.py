"""Several labels for a text, or a tag for each word."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import as_text, is_blank, is_list
from extrabert.data.tables.label_forms.base import LabelColumn, PlaceOf, plain
from extrabert.data.tables.literals import parse_literal
from extrabert.errors import InputError, quoted

# CoNLL-U has no column for entities, so corpora put them among a word's other attributes.
_TAG_AS_ATTRIBUTE = re.compile(r"(?:^|\|)[^=|]+=([BIMESLU]-[^|]+)(?=\||$)")


def has_choices(cell: Any) -> bool:
    """Label Studio's flat exports write one choice as it is, and several as {"choices": [...]}."""
    return isinstance(cell, Mapping) and list(cell) == ["choices"]


class LabelLists(LabelColumn):
    """An empty string is an empty list, and null is no label. Among tags, None marks a word that has none."""

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> list[str | None] | None:
        try:
            return self.parts(plain(cell))
        except InputError as error:
            raise InputError(f"{self.table.place(number)}: {error}") from None

    def parts(self, cell: Any) -> list[str | None] | None:
        separator = self.options.separator
        if self._is_missing(cell):
            return None
        if separator and cell == "-" and "-" not in map(as_text, self.listed):
            return []
        parts = parse_literal(cell)
        parts = parts["choices"] if has_choices(parts) else parts
        if isinstance(parts, str) and separator:
            parts = [part for part in re.split(f"[{re.escape(separator)}]", parts) if part.strip()]
        elif not is_list(parts):
            # A spreadsheet turns 4,27 into a number, and 4,20 into the same number as 4,2.
            if isinstance(parts, float) and not parts.is_integer():
                remedy = "Format that column as text, and retype them."
                raise InputError(f"the labels were saved as the number {parts}. {remedy}")
            parts = [] if is_blank(parts) else [parts]
        are_tags = self.columns.has_words
        if any(is_list(part) or isinstance(part, Mapping) or (is_blank(part) and not are_tags) for part in parts):
            raise InputError(f"the label is {quoted(parts)}. Give a flat list of names or numbers.")
        found = list(map(as_text, parts))
        if are_tags and (self.missing or not all(found)):
            found_tags = [None if not tag or self._is_missing(tag) else tag for tag in found]
            return found_tags if any(found_tags) else None
        return [*found]

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        given, are_tags = self.options.labels, self.columns.has_words
        parsed = self._tags(parsed, place_of) if are_tags else self._without_marks(parsed, place_of)
        counts = Counter(spelling for row in parsed for spelling in row)
        del counts[None]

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

    def _tags(self, rows: list[list[Any]], place_of: PlaceOf) -> list[list[Any]]:
        if untagged := sum(row.count(None) for row in rows):
            first = place_of(next(index for index, row in enumerate(rows) if None in row))
            self.table.notes.append(f"{first}: {untagged:,} word(s) from here on have no tag, and are not learnt.")
        found = {cell: _TAG_AS_ATTRIBUTE.search(cell) for cell in {cell for row in rows for cell in row} - {None}}
        if not any(tag and tag[1][0] in "BSU" for tag in found.values()):
            return rows
        return [[cell and (tag[1] if (tag := found[cell]) else "O") for cell in row] for row in rows]

    def _without_marks(self, rows: list[list[str]], place_of: PlaceOf) -> list[list[str]]:
        """Turn multi-hot rows into the labels that apply: their given names, or else their positions."""
        given = self.options.labels
        names = None if given is None or isinstance(given, set | frozenset) else list(map(as_text, given))
        if not spellings.are_multi_hot(rows, len(names) if names else None):
            return rows
        if names is None:
            names = [str(position) for position in range(len(rows[0]))]
            self.table.note_on_labels(
                "numbered the labels by their place in the rows of 0 and 1. To name them, give labels=."
            )
        for index, row in enumerate(rows):
            if len(row) != len(names):
                counts = f"{len(row)} marks for {len(names)} labels"
                raise InputError(f"{place_of(index)}: it has {counts}. Give a 0 or 1 for each.")
        return [[name for name, mark in zip(names, row, strict=True) if spellings.as_mark(mark)] for row in rows]
