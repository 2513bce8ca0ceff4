"""`extrabert evaluate`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from extrabert.cli import console
from extrabert.errors import InputError, quote_list, require

if TYPE_CHECKING:
    from extrabert.data import Split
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
    from extrabert.multitask import MultiTaskModel

    reading = console.given(options)
    hardware = {key: reading.pop(key) for key in ("device", "precision") if key in reading}
    model = MultiTaskModel.from_pretrained(model_name, **hardware)
    data = {}
    for index, file in enumerate(files):
        name = tasks[index] if tasks else console.task_name(file)
        named = [name] if tasks or name in model.tasks else []
        likely = named or _by_label_column(model, file, reading)
        # One bad label must not hand the file to a task that any text or number fits.
        others = [n for n, task in model.tasks.items() if not likely or (hasattr(task, "labels") and task.needs_labels)]
        name, examples = _fitting_task(model, named or [*dict.fromkeys(likely + others)], likely, file, reading)
        require(name not in data, f"Two files are for the task {name!r}. Score them one at a time.")
        data[name] = examples
        console.say(*examples.notes, f"Scoring {name} on {len(examples):,} examples of {file}.")
    console.say(model.encoder.describe_device())
    scores = model.evaluate_all(data)
    console.show(as_json, asdict(scores), str(scores))


def _by_label_column(model: "MultiTaskModel", file: str, reading: dict[str, Any]) -> list[str]:
    """The tasks that were trained on a column of labels that this file has."""
    from extrabert.data.cells import alphanumeric
    from extrabert.data.formats.opening import open_table
    from extrabert.data.tables.columns import layout_for

    header = {alphanumeric(str(reading["label"]))} if "label" in reading else set()
    layout = layout_for(
        reading.get("text"), like=[each.reading for each in model.provenance.values()], format=reading.get("format")
    )
    # A pipe can be read only once. What is wrong with a file is told when it is read for a task.
    if Path(file).is_file() and not header:
        with suppress(InputError), open_table(file, layout, reading.get("encoding"), reading.get("sheet")) as table:
            header = set(map(alphanumeric, table.header))
    labels = {name: columns["label"] for name, columns in model.columns.items() if "label" in columns}
    return [name for name, label in labels.items() if alphanumeric(label) in header]


def _fitting_task(
    model: "MultiTaskModel", candidates: Sequence[str], likely: Sequence[str], file: str, reading: dict[str, Any]
) -> tuple[str, "Split"]:
    from extrabert.data import read
    from extrabert.multitask.examples import check_examples
    from extrabert.multitask.provenance import reading_options, require_own_label_column

    require(file != "-" or len(candidates) == 1, "Name the task of standard input with --task.")
    fitting, reasons = {}, {}
    for name in candidates:
        task, provenance = model.task(name), model.provenance[name]
        try:
            # The task's own spellings keep apart the labels that reading would merge.
            # They go as a set, because a file may number them in another order.
            labels = getattr(task, "labels", None)
            own: dict[str, Any] = {"labels": labels and frozenset(labels)}
            examples = read(console.source_of(file), **own | reading_options(task, provenance) | reading)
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
    require(len(names) == 1, f"{file} could be for any of {quote_list(names)}. Name its task with --task.")
    return names[0], fitting[names[0]]
