"""How a file was read. A trained task keeps this, so that its later files are read alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

ColumnNames = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Reading:
    """The columns that were taken, and the options that were given to `read`.

    Another file always gets `missing` and `label_separator`. The rest apply only where that file is ambiguous: a
    UTF-8 file is read as UTF-8, whatever the `encoding` here.

    Attributes:
        columns: Their names, by role: "text", "text_pair", "label" and "id". Several joined texts, or several 0/1
            columns, are a tuple.
        label_guessed: The label column was detected, and not named.
    """

    columns: ColumnNames = field(default_factory=dict)
    missing: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    format: str | None = None
    label_guessed: bool = False

    def names(self, role: str) -> tuple[str, ...]:
        names = self.columns.get(role, ())
        return (names,) if isinstance(names, str) else tuple(names)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        columns = {role: tuple(n) if isinstance(n, list) else n for role, n in stored.get("columns", {}).items()}
        reading = cls(**{**stored, "columns": columns, "missing": tuple(stored.get("missing", ()))})
        options = [reading.label_separator, reading.decimal, reading.encoding, reading.sheet, reading.format]
        names = [name for role in columns for name in reading.names(role)]
        given = [*names, *reading.missing, *(option for option in options if option is not None)]
        if not all(isinstance(value, str) for value in given):
            raise TypeError("a column or an option for reading is not a string")
        return reading
