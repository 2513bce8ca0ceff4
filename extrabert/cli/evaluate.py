"""`extrabert evaluate`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from extrabert.cli import console
from extrabert.errors import require


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--task", "tasks", multiple=True, help="Each file's task, in order, where that is not plain.")
@console.text_options
@console.label_options
@console.hardware_options
@console.import_option
@console.json_option
def evaluate(model_name: str, files: Sequence[str], tasks: Sequence[str], as_json: bool, **options: Any) -> None:
    """Score a model on labelled files.

    A file belongs to the task of its name, or else to the only task that its texts and labels fit.

    \b
      extrabert evaluate model test.csv --task team
    """
    if tasks and len(tasks) != len(files):
        raise click.UsageError("Give --task once for each file, or not at all.")
    from extrabert.multitask import MultiTaskModel
    from extrabert.multitask.files import read_for_task

    hardware = console.hardware(options)
    reading = {name: value for name, value in console.given(options).items() if name not in hardware}
    model = MultiTaskModel.from_pretrained(model_name, **hardware)
    data = {}
    for index, file in enumerate(files):
        name = tasks[index] if tasks else console.task_name(file)
        named = name if tasks or name in model.tasks else None
        name, examples = read_for_task(model, console.source_of(file), named, reading)
        require(name not in data, f"Two files are for the task {name!r}. Score them one at a time.")
        data[name] = examples
        console.say(*examples.notes, f"Scoring {name} on {len(examples):,} examples of {file}.")
    console.say(model.encoder.describe_device())
    scores = model.evaluate_all(data)
    console.show(as_json, asdict(scores), str(scores))
