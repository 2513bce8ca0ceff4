"""What all forms of label share. `parse` reads a row's cell, and `resolve` turns a column's spellings into labels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from extrabert.data import labels as spellings
from extrabert.data.cells import ABSENT, is_blank
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.table import Table

PlaceOf = Callable[[int], str]
"""The file and line of a row, by its index."""


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of `read` that concern labels.

    Attributes:
        usual_decimal: The mark of an earlier, related file.
        separator: None leaves it to be detected, and "" says that a cell holds one label.
        separator_is_shared: It was given for several columns, and so applies only to those that have it.
    """

    labels: Collection[Any] | None = None
    missing: Collection[Any] = ()
    decimal: str | None = None
    usual_decimal: str | None = None
    separator: str | None = None
    separator_is_shared: bool = False


class LabelColumn:
    """A parsed label is None where the row has none.

    Attributes:
        has_offsets: Whether labels count the characters of the text and of the second text, which then keep spaces.
    """

    has_offsets = (False, False)

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        self.table, self.columns, self.options = table, columns, options
        self.missing = set(map(spellings.label_key, options.missing))
        self.listed = () if options.labels is None else options.labels

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> Any:
        raise NotImplementedError

    def reconsider(self, parsed: list[Any]) -> tuple["LabelColumn", list[Any]]:
        """The form that the whole column shows, where its first rows left that open, and the labels in that form."""
        return self, parsed

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        """Test sets hide their labels by leaving the whole column empty."""
        return parsed if any(parsed) else [None] * len(parsed)

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        return parsed

    def _is_missing(self, cell: Any) -> bool:
        return cell is None or (isinstance(cell, str) and spellings.label_key(cell) in self.missing)

    def _note_merges(self, label_of: Mapping[str, Any]) -> None:
        if merged := spellings.merges(label_of):
            self.table.note_on_labels(f"read the labels {'; '.join(merged)}.")


def plain(cell: Any) -> Any:
    """Arrays become lists, and every form of null becomes None."""
    if isinstance(cell, Mapping):
        return {key: plain(part) for key, part in cell.items()}
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return None if cell is ABSENT or (is_blank(cell) and not isinstance(cell, str)) else cell
