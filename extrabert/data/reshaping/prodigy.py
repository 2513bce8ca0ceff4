"""Prodigy's export, in which a record's `answer` says whether its annotation was accepted."""

from typing import Any

from extrabert.data.cells import ABSENT, alphanumeric, as_text, is_blank
from extrabert.data.labels import label_key
from extrabert.data.tables.table import Table, from_records

_ANSWERS = {"accept", "reject", "ignore"}
# In the order in which they hold the annotation. Some interfaces put their question in `label`.
_ANNOTATIONS = ("accept", "spans", "label")


def with_decisions_applied(table: Table) -> Table:
    """A rejected annotation is no label. But where one label is asked of every text, the answer is the label.

    Any other table stays as it is.
    """
    answers = (
        {_answer(cell) for cell in table.filled(table.header.index("answer"))} if "answer" in table.header else set()
    )
    if not (answers & _ANSWERS and len(answers - _ANSWERS) < 2 and set(_ANNOTATIONS).intersection(table.header)):
        return table
    rows = list(table.rows)
    records = [
        {k: cell for k, cell in zip(table.header, cells, strict=False) if cell is not ABSENT} for _, cells in rows
    ]
    has_one_choice = all(len(record.get("accept") or ()) <= 1 for record in records)
    if isinstance(config := records[0].get("config"), dict) and config.get("choice_style") == "multiple":
        has_one_choice = False
    column = next((key for key in _ANNOTATIONS if any(record.get(key) for record in records)), "label")
    is_binary = column == "label" and len({label_key(record.get("label")) for record in records} - {""}) == 1

    def label_of(record: dict[str, Any]) -> Any:
        answer, annotation = _answer(record.get("answer")), record.get(column)
        if is_binary:
            return answer if answer in ("accept", "reject") else None
        if answer != "accept":
            return None
        if column == "accept" and has_one_choice:
            return annotation[0] if annotation else None
        return [] if column != "label" and is_blank(annotation) else annotation

    numbered = ((number, r | {column: label_of(r)}) for (number, _), r in zip(rows, records, strict=True))
    decided = from_records(table.name, numbered, table.unit)
    decided.is_json, decided.notes, decided.is_one_task = table.is_json, table.notes, True
    decided.roles = {"label": column} | ({"text": "text"} if "text" in table.header else {})
    if is_binary:
        decided.note(f"every row asks about {as_text(records[0].get('label'))!r}, so its answer is the label.")
    elif refused := sum(_answer(record.get("answer")) != "accept" for record in records):
        decided.note(f"{refused:,} annotation(s) were not accepted, and so are no labels.")
    return decided


def _answer(cell: Any) -> str:
    return alphanumeric(as_text(cell))
