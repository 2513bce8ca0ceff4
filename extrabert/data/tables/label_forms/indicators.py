"""A 0 or 1 for each label: in a column each, or in a dict, as spaCy's `cats` has them."""

from collections.abc import Mapping, Sequence
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import as_text, is_blank, normalise
from extrabert.data.example import PartialLabels
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions, PlaceOf, plain
from extrabert.data.tables.literals import parse_literal
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quoted

_WORDS = {"no": False, "yes": True}


class Indicators(LabelColumn):
    """A blank leaves that label unknown for the row. A row of blanks has no label."""

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        self.in_columns = len(columns.label) > 1
        self.names = dict.fromkeys(table.name_of(at) for at in columns.label if self.in_columns)
        if self.in_columns and not table.header and len(self.listed) == len(self.names):
            self.names = dict.fromkeys(map(as_text, spellings.in_given_order(self.listed)))

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> dict[str, bool] | None:
        if self.in_columns:
            marks = {name: row[at] for name, at in zip(self.names, self.columns.label, strict=True)}
        elif isinstance(literal := parse_literal(plain(cell)), Mapping):
            marks = {as_text(name): mark for name, mark in literal.items()}
            self.names.update(dict.fromkeys(marks))
        elif is_blank(cell):
            return None
        else:
            raise InputError(f"{self.table.place(number)}: the label is {quoted(cell)}. Give a dict of 0 and 1.")
        known = {name: mark for name, mark in marks.items() if not (is_blank(mark) or self._means_none(mark))}
        return {name: self._applies(name, mark, number) for name, mark in known.items()} or None

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        table, names = self.table, list(self.names) if self.in_columns else sorted(self.names)
        if len(names) == 1 and len(self.listed) < 2:
            return [marks[names[0]] for marks in parsed]
        label_of = spellings.match(names, self.listed or names, lambda _: table.name)
        labels = table.task["labels"] = spellings.in_given_order(self.listed or names)
        table.task["kind"] = "multi_label"
        if blanks := sum(len(names) - len(marks) for marks in parsed):
            first = place_of(next(index for index, marks in enumerate(parsed) if len(marks) < len(names)))
            table.notes.append(f"{first}: {blanks:,} blank(s) from here on leave their own label out for their row.")

        def labels_of(marks: dict[str, bool]) -> list[Any]:
            applying = [label_of[name] for name in names if marks.get(name)]
            if len(marks) == len(labels):
                return applying
            known = set(map(label_of.get, marks))
            return PartialLabels(applying, [label for label in labels if label not in known])

        return list(map(labels_of, parsed))

    def _means_none(self, mark: Any) -> bool:
        return bool(self.missing) and self._is_missing(as_text(mark))

    def _applies(self, name: str, mark: Any, number: int) -> bool:
        applies = spellings.as_mark(mark)
        if applies is None and (applies := _WORDS.get(normalise(as_text(mark)))) is None:
            raise InputError(
                f"{self.table.place(number)}: the {'column' if self.in_columns else 'label'} {name!r} has "
                f"{quoted(mark)}, and not 0 or 1. Correct it or, if it means that the label is unknown, list it with "
                "missing=." + " To learn each column as a task of its own, use read_tasks." * self.in_columns
            )
        return applies
