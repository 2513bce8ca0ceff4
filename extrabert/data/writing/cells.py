"""What the writers share."""

import json
import math
from collections.abc import Sequence
from itertools import count
from typing import Any

from extrabert.data.cells import ABSENT
from extrabert.data.tables.table import Table, WrittenNumber
from extrabert.errors import require

Rows = Sequence[tuple[list[Any], dict[str, Any]]]
"""Each row's own cells, and the values to add by their columns' names."""

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


class Grid:
    """For a format whose columns are fixed once the first rows are written."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names: list[str] = []
        self._width = 0

    def lines(self, rows: Rows) -> list[list[Any]]:
        """Each row's cells in the order of `names`, with None for those that it lacks."""
        table = self.table
        if not self.names:
            self._width = table.width
            self.names = distinct([*map(table.name_of, range(table.width)), *rows[0][1]])
        require(
            table.width == self._width,
            f"{table.name}: the key {table.name_of(table.width - 1)!r} first comes after many rows. "
            "Write .jsonl instead.",
        )
        lines = ([*cells, *[None] * (self._width - len(cells)), *added.values()] for cells, added in rows)
        return [[None if cell is ABSENT else cell for cell in line] for line in lines]


def distinct(names: Sequence[str]) -> list[str]:
    """A name that is taken gets a number, so that no column hides another."""
    taken: dict[str, None] = {}
    for name in names:
        candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
        taken[next(candidate for candidate in candidates if candidate not in taken)] = None
    return list(taken)


def as_json(value: Any) -> str:
    """`json.dumps` would round a number that a float cannot hold."""
    match value:
        case WrittenNumber():
            return value.spelling
        case float() if not math.isfinite(value):
            return "null"
        case dict():
            return "{" + ", ".join(f"{as_json(str(key))}: {as_json(part)}" for key, part in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(as_json, value))}]"
    return _ENCODER.encode(value)


def encodable(text: str) -> str:
    """JSON can hold half of a character, which no other format can."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
