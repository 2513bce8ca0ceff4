"""`extrabert evaluate`."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

import click

from extrabert.cli import console
from extrabert.errors import require


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--task", "tasks", multiple=True, help="Each file's task, in order; or those to score on one file.")
@console.text_options
@console.label_options
@console.hardware_options
@console.backend_option
@console.import_option
@console.json_option
def evaluate(model_name: str, files: Sequence[str], tasks: Sequence[str], as_json: bool, **options: Any) -> None:
    """Score a model on labelled files.

    A file is scored for every task whose label column it has. Without such a column, it belongs to the task of its
    name, or else to the only task that its texts and labels fit. Where a column divides it, its test rows are scored.

    \b
      extrabert evaluate model test.csv
    """
    if tasks and len(files) not in (1, len(tasks)):
        raise click.UsageError("Give --task once for each file, or not at all.")
    from extrabert.inference.scoring_files import read_for_tasks

    model = console.load_model(model_name, options)
    reading = console.given(options)
    data: dict[str, Any] = {}
    for file, task in zip_longest(files, tasks, fillvalue=files[0] if len(files) < len(tasks) else None):
        source, likely = console.source_of(str(file)), console.task_name(str(file))
        found = read_for_tasks(model, source, task=task, likely=likely, **reading)
        for name in found:
            require(name not in data, f"Two files are for the task {name!r}. Score them one at a time.")
        data |= found
        console.say(*map(console.with_flags, dict.fromkeys(note for each in found.values() for note in each.notes)))
        console.say(*(f"Scoring {name} on {len(examples):,} examples of {file}." for name, examples in found.items()))
    console.say(model.encoder.describe_device())
    scores = model.evaluate_all(data)
    console.show(as_json, asdict(scores), str(scores))
