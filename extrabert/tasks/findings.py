"""What a task can show about its dev results. They are plain data: the report page decides how each looks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MISTAKES_SHOWN = 10


@dataclass(frozen=True)
class Concern:
    """Something that the user must not miss. It is printed too."""

    text: str


@dataclass(frozen=True)
class Rows:
    """A table. A cell that is a tuple quotes an example's texts."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Matrix:
    """Counts with a row for each true label and a column for each predicted one."""

    title: str
    labels: Sequence[Any]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Points:
    title: str
    true: Sequence[float]
    predicted: Sequence[float]


Finding = Concern | Rows | Matrix | Points
