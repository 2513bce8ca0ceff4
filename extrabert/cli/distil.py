"""`extrabert distil`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from extrabert.cli import console
from extrabert.cli.train import show_result
from extrabert.errors import require

_RUN_OPTIONS = ("epochs", "max_steps", "minutes", "seed", "batch_size", "learning_rate", "resume", "overwrite")


@click.command()
@click.argument("model_name", metavar="MODEL")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--student", metavar="NAME|N", help="An encoder, or N of the teacher's layers.  [default: suits it]")
@click.option("--unlabelled", multiple=True, metavar="FILE", help="A table of more texts, or a .txt with one a line.")
@click.option("--out", default="student", show_default=True, metavar="FOLDER")
@click.option("--epochs", type=int, help="[default: 4, and more for small data]")
@click.option("--max-steps", type=int, help="Train for this many steps.")
@click.option("--minutes", type=float, help="Train for this long, after the teacher has labelled the texts.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--batch-size", type=int, help="Examples in a step, over all tasks.  [default: 32]")
@click.option("--learning-rate", type=float, help="The encoder's.  [default: suits it and the data]")
@click.option("--resume", is_flag=True, default=None, help="Carry on from the checkpoint in the --out folder.")
@click.option("--overwrite", is_flag=True, default=None, help="Replace the result or unfinished run in it.")
@console.text_options
@console.label_options
@console.hardware_options
@console.import_option
@console.json_option
def distil(
    model_name: str,
    files: Sequence[str],
    student: str | None,
    unlabelled: Sequence[str],
    out: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a smaller model with the same tasks, from MODEL's answers and the files that it was trained on.

    \b
      extrabert distil model tickets.csv --unlabelled inbox.csv --out small
    """
    from extrabert import distillation, distributed
    from extrabert.distillation.reading import read_labelled, read_unlabelled
    from extrabert.multitask import MultiTaskModel

    hardware = console.hardware(options)
    run = console.given({name: options.pop(name) for name in _RUN_OPTIONS})
    reading = {name: value for name, value in console.given(options).items() if name not in hardware}
    teacher = MultiTaskModel.from_pretrained(model_name, **hardware)
    data: dict[str, Any] = {}
    for file in files:
        found = read_labelled(teacher, file, console.task_name(file), **reading)
        for name in found:
            require(name not in data, f"Two files are for the task {name!r}. Join them, or give one as --unlabelled.")
        data |= found
    texts = [example for file in unlabelled for example in read_unlabelled(teacher, file)]
    chosen = int(student) if student and student.isdecimal() else student
    with console.resumable():
        model = distillation.distil(teacher, data, chosen, unlabelled=texts, out=out, **run, **hardware)
    if distributed.is_main():
        show_result(model, Path(out), as_json)
