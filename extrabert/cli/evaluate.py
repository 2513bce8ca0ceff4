"""`extrabert evaluate`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from extrabert.cli import console
from extrabert.errors import InputError, listing, require

if TYPE_CHECKING:
    from extrabert.data import Example
    from extrabert.multitask import MultiTaskModel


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
    from extrabert.data import read
    from extrabert.multitask import MultiTaskModel

    reading = console.given(options)
    hardware = {key: reading.pop(key) for key in ("device", "precision") if key in reading}
    model = MultiTaskModel.from_pretrained(model_name, **hardware)
    data = {}
    for index, file in enumerate(files):
        name = tasks[index] if tasks else next(iter(model.tasks)) if len(model.tasks) == 1 else console.task_name(file)
        known = tasks or name in model.tasks
        # The model's own spellings keep apart the labels that reading would merge.
        labels = getattr(model.task(name), "labels", None) if known else None
        examples = read(console.source_of(file), labels=labels, **reading)
        name = name if known else _fitting_task(model, file, examples)
        require(name not in data, f"Two files are for the task {name!r}. Score them one at a time.")
        data[name] = examples
        console.say(*examples.notes, f"Scoring {name} on {len(examples):,} examples of {file}.")
    scores = model.evaluate_all(data)
    console.show(as_json, asdict(scores), str(scores))


def _fitting_task(model: "MultiTaskModel", file: str, examples: Sequence["Example"]) -> str:
    from extrabert.multitask.model import check_examples

    fitting, reasons = [], []
    for name, task in model.tasks.items():
        try:
            list(check_examples({name: task}, examples, "train"))
            fitting.append(name)
        except InputError as error:
            reasons.append(str(error))
    require(fitting, "\n".join([f"{file} fits none of the model's tasks. Name its task with --task.", *reasons]))
    require(len(fitting) == 1, f"{file} could be for any of {listing(fitting)}. Name its task with --task.")
    return fitting[0]
