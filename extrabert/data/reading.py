"""How a file was read. A trained task keeps this, so that its later files are read alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Reading:
    """The columns that were taken, and the options that were given to `read`.

    Another file always gets `missing` and `label_separator`. The rest apply only where that file is ambiguous: a
    UTF-8 file is read as UTF-8, whatever the `encoding` here.

    Attributes:
        columns: Their names, by role: "text", "text_pair", "label" and "id".
        label_guessed: The label column was detected, and not named.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] = ()
    label_separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    format: str | None = None
    label_guessed: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        reading = cls(**{**stored, "missing": tuple(stored.get("missing", ()))})
        options = [reading.label_separator, reading.decimal, reading.encoding, reading.sheet, reading.format]
        given = [*reading.columns.values(), *reading.missing, *(option for option in options if option is not None)]
        if not all(isinstance(value, str) for value in given):
            raise TypeError("a column or an option for reading is not a string")
        return reading
