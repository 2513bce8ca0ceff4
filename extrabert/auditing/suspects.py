"""What an audit finds, and the table that shows it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from extrabert.data.example import chunked
from extrabert.data.tables.table import Table
from extrabert.data.writing.output import table_writer
from extrabert.errors import printable, quoted

_ROWS_PRINTED = 10
_COLUMNS = ["task", "file", "line", "index", "id", "text", "text_pair", "label", "suggested", "confidence", "reason"]


@dataclass(frozen=True)
class Suspect:
    """A row whose label looks wrong.

    Attributes:
        index: Its position among the task's examples: train, then dev, then test.
        file, line: Where it was read from. For a workbook or a frame, `line` is the row.
        confidence: The probability of the suggested label, where the kind has one.
    """

    index: int
    file: str | None
    line: int | None
    id: str | int | None
    text: str
    text_pair: str | None
    label: Any
    suggested: Any
    confidence: float | None
    reason: str


class Audit(Mapping[str, list[Suspect]]):
    """Each task's suspects, worst first. Printing it shows the first few."""

    def __init__(self, suspects: Mapping[str, list[Suspect]], rows: Mapping[str, int]) -> None:
        self._suspects, self._rows = suspects, rows

    def __getitem__(self, task: str) -> list[Suspect]:
        return self._suspects[task]

    def __iter__(self) -> Iterator[str]:
        return iter(self._suspects)

    def __len__(self) -> int:
        return len(self._suspects)

    def __repr__(self) -> str:
        lines = []
        for task, suspects in self.items():
            lines.append(f"{task}: {len(suspects):,} of {self._rows[task]:,} labels look wrong.")
            for each in suspects[:_ROWS_PRINTED]:
                place = f"index {each.index}" if each.line is None else f"line {each.line}"
                lines.append(
                    f"  {place}: {quoted(each.text)} has {quoted(each.label)}; perhaps {quoted(each.suggested)}"
                )
        return printable("\n".join(lines))

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one table as .csv, .tsv, .xlsx, .parquet or .jsonl. In a spreadsheet, a text stays text."""
        records = [{"task": task, **vars(each)} for task, suspects in self.items() for each in suspects]
        columns = [name for name in _COLUMNS if any(record[name] is not None for record in records)] or _COLUMNS
        rows = [[record[name] for name in columns] for record in records] or [[None] * len(columns)]
        table = Table("the audit", columns, enumerate(rows), from_spreadsheet=True)
        with table_writer(table, str(path), as_json=False, overwrite=overwrite) as write:
            for chunk in chunked(rows):
                write([(cells, {}) for cells in chunk])
