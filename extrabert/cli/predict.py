"""`extrabert predict`."""

from collections.abc import Sequence
from typing import Any

import click

from extrabert.cli import console


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.argument("file", default="-")
@click.option("--task", "tasks", multiple=True, help="[default: every task that takes such input]")
@click.option("--out", metavar="FILE", help="A .csv, .tsv, .jsonl, .xlsx or .parquet file.  [default: standard output]")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--accuracy", type=float, help="Leave a class blank unless it is sure enough to be right this often.")
@click.option("--lines", is_flag=True, help="The input is plain text, with one text on each line.")
@console.text_options
@console.hardware_options
@console.backend_option
@console.import_option
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")
def predict(model_name: str, file: str, tasks: Sequence[str], as_json: bool, **options: Any) -> None:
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
    from extrabert.data.writing.output import table_writer
    from extrabert.inference.answering_files import answer_rows, choose_task_columns

    model = console.load_model(model_name, options)
    trained_on = [model.provenance[task].reading for task in model.tasks if task in tasks or not tasks]
    layout = layout_for(options["text"], like=trained_on, format="lines" if options["lines"] else options["format"])
    with open_table(console.source_of(file), layout, options["encoding"], options["sheet"]) as table:
        tasks_by_columns = choose_task_columns(model, tasks, table, options["text"], options["text_pair"])
        device = model.encoder.describe_device()
        writer = table_writer(table, options["out"], as_json=as_json, overwrite=options["overwrite"])
        with writer as write, tqdm(desc=device, unit=" rows", delay=2, disable=None) as bar:
            for rows in answer_rows(model, tasks_by_columns, table, options["accuracy"]):
                write(rows)
                bar.update(len(rows))
        console.say(device, *map(console.with_flags, dict.fromkeys(table.notes)))
