"""`extrabert predict`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from extrabert.cli import console
from extrabert.errors import InputError, require

if TYPE_CHECKING:
    from extrabert.data.tables.columns import Columns
    from extrabert.data.tables.table import Table
    from extrabert.multitask import MultiTaskModel

_ROWS_AT_A_TIME = 1000


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.argument("file", default="-")
@click.option("--task", "tasks", multiple=True, help="[default: every task that takes such input]")
@click.option("--out", metavar="FILE", help="A .csv, .tsv or .jsonl file.  [default: standard output]")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--lines", is_flag=True, help="The input is plain text, with one text on each line.")
@console.text_options
@console.hardware_options
@console.import_option
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")
def predict(
    model_name: str,
    file: str,
    tasks: Sequence[str],
    out: str | None,
    overwrite: bool,
    lines: bool,
    as_json: bool,
    text: str | int | None,
    text_pair: str | int | None,
    encoding: str | None,
    sheet: str | None,
    format: str | None,
    **hardware: Any,
) -> None:
    """Add a model's answers to each row of a file, or of standard input.

    Every row and column is kept, in order. Each task adds TASK_prediction and, if it has one, TASK_confidence.
    A row with no text gets blanks.
    In CSV and TSV, a list is written as JSON, and a text that a spreadsheet would run as a formula gets an apostrophe
    in front.

    \b
      extrabert predict model new.csv --out answers.csv
      echo "Where is my parcel?" | extrabert predict model --lines --json
    """
    from tqdm import tqdm

    from extrabert.data.formats.opening import open_table
    from extrabert.data.tables.columns import layout_for
    from extrabert.data.writer import table_writer
    from extrabert.multitask import MultiTaskModel

    model = MultiTaskModel.from_pretrained(model_name, **console.given(hardware))
    layout = layout_for(
        text,
        like=[model.provenance[task].reading for task in model.tasks if task in tasks or not tasks],
        format="lines" if lines else format,
    )
    with open_table(console.source_of(file), layout, encoding, sheet) as table:
        tasks_by_columns = _tasks_by_columns(model, tasks, table, text, text_pair)
        device = model.encoder.describe_device()
        writer = table_writer(table, out, as_json=as_json, overwrite=overwrite)
        with writer as write, tqdm(desc=device, unit=" rows", delay=2, disable=None) as bar:
            for rows in _answered(model, tasks_by_columns, table):
                write(rows)
                bar.update(len(rows))
        console.say(device, *dict.fromkeys(table.notes))


def _tasks_by_columns(
    model: "MultiTaskModel", asked: Sequence[str], table: "Table", text: str | int | None, text_pair: str | int | None
) -> dict["Columns", list[str]]:
    """Each task reads the columns that it was trained on, if the table has them, and else the obvious ones."""
    from extrabert.data.tables.columns import choose_columns

    found: dict[Columns, list[str]] = {}
    problems = []
    for name in asked or model.tasks:
        takes_pairs = model.task(name).takes_pairs
        try:
            # A task may learn from single documents, and still answer pairs.
            trained_on = model.columns.get(name, {})
            like = trained_on if ("text_pair" in trained_on) == bool(takes_pairs) else None
            columns = choose_columns(table, text, text_pair, False, None, like)
            remedy = (
                "pairs. Name both with text= and text_pair=." if takes_pairs else "single texts. Name them with text=."
            )
            require(takes_pairs in (None, columns.text_pair is not None), f"The task {name!r} takes {remedy}")
            found.setdefault(columns, []).append(name)
        except InputError as error:
            if asked:
                raise
            problems.append(error)
            table.notes.append(
                f"Left out the task {name!r}, which finds no columns for itself. Ask for it with --task."
            )
    if not found:
        hint = " For plain text, with one text on each line, use --lines." * ("no header" in str(problems[0]))
        raise InputError(f"{problems[0]}{hint}")
    return found


def _answered(
    model: "MultiTaskModel", tasks_by_columns: dict["Columns", list[str]], table: "Table"
) -> Iterator[list[tuple[list[Any], dict[str, Any]]]]:
    """Each row's cells and the columns to add to it, some rows at a time."""
    from extrabert.data.example import Example, chunked
    from extrabert.multitask.examples import check_examples
    from extrabert.tokenization.tokens import report_cut_texts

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
