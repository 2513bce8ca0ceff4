"""A table's labelled rows and unlabelled texts, read as the teacher's tasks read theirs."""

import os
from collections.abc import Iterable
from typing import Any

from extrabert.data import Example, Splits
from extrabert.data.example import Input, as_examples
from extrabert.data.formats.frames import is_table
from extrabert.data.formats.opening import open_table
from extrabert.data.request import Request, read_requests
from extrabert.data.tables.columns import layout_for
from extrabert.inference.answering_files import choose_task_columns
from extrabert.inference.scoring_files import read_for_tasks
from extrabert.multitask import MultiTaskModel


def read_labelled(teacher: MultiTaskModel, source: Any, likely: str | None = None, **options: Any) -> dict[str, Splits]:
    """All the parts of the table, for each task that `evaluate` would score on it."""
    opening = {name: options[name] for name in ("encoding", "sheet", "format") if name in options}
    undivided: dict[str, Any] = options | {"split": False}
    found = read_for_tasks(teacher, source, likely=likely, **undivided)
    requests = {
        name: Request(**teacher.tasks[name].reading_options() | opening, like=rows.reading, split=options.get("split"))
        for name, rows in found.items()
    }
    return read_requests(source, requests)


def read_unlabelled(teacher: MultiTaskModel, source: Iterable[Input] | Any) -> list[Example]:
    """A .txt file has a text on each line. Rows with no text are of no use, and are left out."""
    if not is_table(source):
        examples = list(as_examples(source))
    else:
        is_plain = isinstance(source, str | os.PathLike) and os.fspath(source).lower().removesuffix(".gz").endswith(
            ".txt"
        )
        trained_on = [provenance.reading for provenance in teacher.provenance.values()]
        with open_table(source, layout_for(None, like=trained_on, format="lines" if is_plain else None)) as table:
            chosen = choose_task_columns(teacher, (), table, None, None)
            rows = ((columns, *row) for row in table.rows for columns in chosen)
            examples = [
                Example(*columns.texts(table, number, cells, (False, False))) for columns, number, cells in rows
            ]
    return [example for example in examples if "".join(example.texts).strip()]
