"""Label Studio's JSON export. A task's `data` become columns, and so does each control that was annotated."""

from collections.abc import Mapping
from typing import Any

from extrabert.data.tables.table import RecordCells, Table, from_records
from extrabert.errors import InputError


def flattened(table: Table) -> Table:
    """Any other table stays as it is."""
    match getattr(table.sample[0][1], "record", None) if table.sample else None:
        case {"data": Mapping(), "annotations": list()}:
            tasks = [(number, cells.record) for number, cells in table.rows if isinstance(cells, RecordCells)]
        case _:
            return table

    kinds: dict[str, str] = {}
    targets: set[str] = set()
    annotated, disputed = [], 0
    for number, task in tasks:
        try:
            given = [each for each in task["annotations"] if not each.get("was_cancelled")]
            given = [each for each in given if each.get("ground_truth")] or given
            answers = [_answers(each["result"], kinds, targets) for each in given]
            annotated.append((number, {"id": task.get("id"), **task["data"]}, answers[-1] if answers else None))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{table.place(number)}: not in Label Studio's layout ({error}). Export again.") from error
        disputed += any(other != answers[-1] for other in answers)
    # A control in which nobody chose two values has one label for each text.
    lists = {name for name in kinds if kinds[name] == "labels"}
    lists |= {name for _, _, answers in annotated for name, values in (answers or {}).items() if len(values) > 1}

    def record(data: dict[str, Any], answers: dict[str, list[Any]] | None) -> dict[str, Any]:
        values = {name: None if answers is None else answers.get(name, []) for name in kinds}
        return data | {name: own if name in lists else own[0] if own else None for name, own in values.items()}

    flat = from_records(table.name, ((n, record(data, answers)) for n, data, answers in annotated), table.unit)
    flat.is_json, flat.notes = table.is_json, table.notes
    if len(texts := targets.intersection(flat.header)) == 1:
        flat.roles["text"] = texts.pop()
    if len(kinds) == 1:
        [flat.roles["label"]] = kinds
    if disputed:
        flat.note(f"took the last annotation of {disputed:,} text(s) whose annotations differ.")
    return flat


def _answers(results: list[Any], kinds: dict[str, str], targets: set[str]) -> dict[str, list[Any]]:
    """Each control's values. `kinds` and `targets` gather the controls' types, and the fields that they are about."""
    answers: dict[str, list[Any]] = {}
    for result in results:
        kind, value = result["type"], result.get("value", {})
        values: list[Any]
        if kind == "labels":
            span = {key: value.get(key) for key in ("start", "end", "text")}
            values = [span | {"label": label} for label in value["labels"]]
        elif kind in ("choices", "rating", "number", "taxonomy") and "start" not in value:
            values = value[kind] if isinstance(value[kind], list) else [value[kind]]
            values = [" > ".join(path) for path in values] if kind == "taxonomy" else values
        else:
            continue  # Relations, comments and the like are no labels of the text.
        kinds[result["from_name"]] = kind
        targets.add(result["to_name"])
        answers.setdefault(result["from_name"], []).extend(values)
    return answers
