"""Hard negatives: passages that do not answer a row's query."""

from collections.abc import Sequence
from typing import Any

from extrabert.data.cells import as_text, is_blank, is_list
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions
from extrabert.data.tables.literals import parse_literal
from extrabert.data.tables.table import Table


class Negatives(LabelColumn):
    """One or several columns, each with a text or a list of texts. A row with none is still a pair to learn."""

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        table.task["kind"] = "retrieval"

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> list[str]:
        cells = (parse_literal(row[at]) for at in self.columns.label)
        parts = (part for own in cells for part in (own if is_list(own) else [own]))
        return [as_text(part).strip() for part in parts if not (is_blank(part) or self._is_missing(part))]

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        return parsed
