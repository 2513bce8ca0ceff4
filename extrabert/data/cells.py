"""Helpers for the values in a table's cells."""

import math
import re
import unicodedata
from typing import Any

ABSENT = type("Absent", (), {"__repr__": lambda self: "absent"})()
"""The cell for a key that a record does not have."""
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def normalise(name: str) -> str:
    """Ignore letter case and stray spaces in a name or label."""
    return " ".join(unicodedata.normalize("NFKC", re.sub("[\u200b\ufeff]", "", name)).casefold().split())


def alphanumeric(text: str) -> str:
    """Keep only the letters and digits, in lower case."""
    return _NOT_ALPHANUMERIC.sub("", text.lower() if text.isascii() else normalise(text))


def is_list(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is ABSENT or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Any) -> str:
    """A cell as it is displayed: a spreadsheet stores a typed 7 as 7.0."""
    if isinstance(cell, str):
        return cell.strip()
    if is_blank(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
