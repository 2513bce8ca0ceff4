"""`extrabert predict`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from extrabert.cli import console
from extrabert.errors import listing, require

if TYPE_CHECKING:
    from extrabert.data.columns import Columns
    from extrabert.data.table import Table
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
    **hardware: Any,
) -> None:
    """Add a model's answers to each row of a file, or of standard input.

    Every row and column is kept, in order. Each task adds TASK_prediction and, if it is a classifier,
    TASK_confidence. In CSV and TSV, a text that a spreadsheet would run as a formula gets an apostrophe in front.

    \b
      extrabert predict model new.csv --out answers.csv
      echo "Where is my parcel?" | extrabert predict model --lines --json
    """
    from extrabert.data.columns import choose_columns, layout_for
    from extrabert.data.sources import open_table
    from extrabert.data.writer import table_writer

    with open_table(console.source_of(file), layout_for(text, plain_lines=lines), encoding, sheet) as table:
        columns = choose_columns(table, text, text_pair, False, None)
        with table_writer(table, out, as_json=as_json, overwrite=overwrite) as write:
            from tqdm import tqdm

            from extrabert.multitask import MultiTaskModel

            model = MultiTaskModel.from_pretrained(model_name, **console.given(hardware))
            with tqdm(unit=" rows", delay=2, disable=None) as bar:
                for rows in _answered(model, tasks or _fitting_tasks(model, columns), table, columns):
                    write(rows)
                    bar.update(len(rows))
        console.say(*table.notes)


def _fitting_tasks(model: "MultiTaskModel", columns: "Columns") -> list[str]:
    is_pair = columns.text_pair is not None
    tasks = [name for name, task in model.tasks.items() if task.takes_pairs in (is_pair, None)]
    remedy = "single texts. Name one column with text=." if is_pair else "pairs. Name both with text= and text_pair=."
    require(tasks, f"The model's tasks, {listing(model.tasks)}, take {remedy}")
    return tasks


def _answered(
    model: "MultiTaskModel", tasks: Sequence[str], table: "Table", columns: "Columns"
) -> Iterator[list[tuple[list[Any], dict[str, Any]]]]:
    """Each row's cells and the columns to add to it, some rows at a time."""
    from extrabert.data.example import in_chunks

    for rows in in_chunks(table.rows, _ROWS_AT_A_TIME):
        answers = model.predict_all([columns.example(table, row) for row in rows], tasks, confidence=True)
        added: list[dict[str, Any]] = [{} for _ in rows]
        for task, part in answers.items():
            for more, (answer, confidence) in zip(added, part, strict=True):
                more[f"{task}_prediction"] = answer
                if confidence is not None:
                    more[f"{task}_confidence"] = round(confidence, 4)
        yield [(cells, more) for (_, cells), more in zip(rows, added, strict=True)]
