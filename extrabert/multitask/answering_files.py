"""Match a file to a trained model's tasks, to predict its rows or to score them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from extrabert.data import Split, read
from extrabert.data.cells import alphanumeric
from extrabert.data.example import Example, chunked
from extrabert.data.formats.opening import open_table
from extrabert.data.tables.columns import Columns, choose_columns, layout_for
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, require
from extrabert.multitask.examples import check_examples
from extrabert.multitask.model import MultiTaskModel
from extrabert.multitask.provenance import reading_options, require_own_label_column
from extrabert.tokenization.tokens import report_cut_texts

_ROWS_AT_A_TIME = 1000


def choose_task_columns(
    model: MultiTaskModel, asked: Sequence[str], table: Table, text: str | int | None, text_pair: str | int | None
) -> dict[Columns, list[str]]:
    """Each task reads the columns that it was trained on, if the table has them, and else the obvious ones."""
    found: dict[Columns, list[str]] = {}
    problems = []
    for name in asked or model.tasks:
        takes_pairs = model.task(name).takes_pairs
        try:
            # A task may learn from single documents, and still answer pairs.
            trained_on = model.columns.get(name, {})
            like = trained_on if ("text_pair" in trained_on) == bool(takes_pairs) else None
            columns = choose_columns(table, text, text_pair, False, None, like)
            wanted = "pairs. Name both with text= and text_pair" if takes_pairs else "single texts. Name them with text"
            require(takes_pairs in (None, columns.text_pair is not None), f"The task {name!r} takes {wanted}=.")
            found.setdefault(columns, []).append(name)
        except InputError as error:
            if asked:
                raise
            problems.append(error)
            table.notes.append(f"Left out the task {name!r}, which finds no columns for itself. Ask for it with task=.")
    if not found:
        hint = " For plain text, with one text on each line, use format='lines'." * ("no header" in str(problems[0]))
        raise InputError(f"{problems[0]}{hint}")
    return found


def answer_rows(
    model: MultiTaskModel, tasks_by_columns: dict[Columns, list[str]], table: Table
) -> Iterator[list[tuple[list[Any], dict[str, Any]]]]:
    """Each row's cells and the columns to add to it, some rows at a time."""
    first_blank, blank_rows, every_row, cut = None, 0, 0, Counter[str]()
    for rows in chunked(table.rows, _ROWS_AT_A_TIME):
        added: list[dict[str, Any]] = [{} for _ in rows]
        blank: set[int] = set()
        for columns, tasks in tasks_by_columns.items():
            keep_spaces = any(model.tasks[task].counts_characters for task in tasks)
            examples = [
                Example(*columns.texts(table, number, cells, (keep_spaces, keep_spaces)), origin=table.place(number))
                for number, cells in rows
            ]
            without_text = {at for at, example in enumerate(examples) if not "".join(example.texts).strip()}
            blank |= without_text
            checked = check_examples({task: model.tasks[task] for task in tasks}, examples, "predict")
            answers_by_task, cut_here = model.predict_counting_cuts(tasks, checked, confidence=True)
            cut += cut_here
            for task, answers in answers_by_task.items():
                for at, (answer, confidence) in enumerate(answers):
                    cells = {f"{task}_prediction": answer}
                    cells |= {} if confidence is None else {f"{task}_confidence": round(confidence, 4)}
                    added[at] |= dict.fromkeys(cells) if at in without_text else cells
        every_row += len(rows)
        if blank:
            first_blank, blank_rows = first_blank or table.place(rows[min(blank)][0]), blank_rows + len(blank)
        yield [(cells, more) for (_, cells), more in zip(rows, added, strict=True)]
    for task, count in cut.items():
        report_cut_texts(count, every_row, model.encoder.tokenizer.max_length, task)
    if first_blank:
        table.notes.append(f"Left the answers blank in {blank_rows:,} row(s) with no text, first at {first_blank}.")


def _by_label_column(model: MultiTaskModel, file: Any, reading: dict[str, Any]) -> list[str]:
    """The tasks that were trained on a column of labels that this file has."""
    header = {alphanumeric(str(reading["label"]))} if "label" in reading else set()
    trained_on = [each.reading for each in model.provenance.values()]
    layout = layout_for(reading.get("text"), like=trained_on, format=reading.get("format"))
    # A pipe can be read only once. What is wrong with a file is told when it is read for a task.
    if isinstance(file, str) and Path(file).is_file() and not header:
        with suppress(InputError), open_table(file, layout, reading.get("encoding"), reading.get("sheet")) as table:
            header = set(map(alphanumeric, table.header))
    labels = {name: columns["label"] for name, columns in model.columns.items() if "label" in columns}
    return [name for name, label in labels.items() if alphanumeric(label) in header]


def read_for_task(model: MultiTaskModel, source: Any, name: str | None, reading: dict[str, Any]) -> tuple[str, Split]:
    """Read a labelled file for the named task, or else for the only task that its texts and labels fit."""
    file = source if isinstance(source, str) else "standard input"
    likely = [name] if name else _by_label_column(model, source, reading)
    # One bad label must not hand the file to a task that any text or number fits.
    others = [n for n, task in model.tasks.items() if not likely or (hasattr(task, "labels") and task.needs_labels)]
    candidates = [name] if name else [*dict.fromkeys(likely + others)]
    require(source is file or len(candidates) == 1, "Name the task of standard input with task=.")
    fitting, reasons = {}, {}
    for name in candidates:
        task, provenance = model.task(name), model.provenance[name]
        try:
            # The task's own spellings keep apart the labels that reading would merge.
            # They go as a set, because a file may number them in another order.
            labels = getattr(task, "labels", None)
            own: dict[str, Any] = {"labels": labels and frozenset(labels)}
            examples = read(source, **own | reading_options(task, provenance) | reading)
            require_own_label_column(name, examples, model.provenance)
            list(check_examples({name: task}, examples, "score"))
            fitting[name] = examples
        except InputError as error:
            reasons[name] = str(error)
    # What fails alike for every task is the file's own fault.
    require(fitting or len(set(reasons.values())) > 1, next(iter(reasons.values()), ""))
    require(fitting, "\n".join([f"{file} fits none of the model's tasks.", *map(": ".join, reasons.items())]))
    # Any text fits a task that needs no labels.
    fitting = {name: split for name, split in fitting.items() if model.tasks[name].needs_labels} or fitting
    names = [name for name in likely if name in fitting] or list(fitting)
    require(len(names) == 1, f"{file} could be for any of {quote_list(names)}. Name its task with task=.")
    return names[0], fitting[names[0]]
