"""`extrabert train`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from extrabert.cli import console

job_options = console.together(
    click.argument("files", metavar="FILE...", nargs=-1, required=True),
    click.option("--encoder", metavar="NAME", help="A hub name or a folder.  [default: suits the data]"),
    click.option("--epochs", type=int, help="[default: suits the data]"),
    click.option("--max-steps", type=int, help="Train for this many steps."),
    click.option("--seed", type=int, help="[default: 0]"),
    click.option("--batch-size", type=int, help="Examples in a step, over all tasks.  [default: 32]"),
    click.option("--learning-rate", type=float, help="The encoder's.  [default: suits it and the data]"),
    console.file_option(
        "--kind",
        help="Overrule the guess for every file: classification, regression, multi_label, tagging, "
        "question_answering, retrieval, masked_lm, next_sentence, or your own.",
    ),
    click.option("--own-layers", type=int, metavar="N", help="Each task trains its own copy of the top N layers."),
    click.option("--no-probe", "probe", flag_value=False, default=None, help="Fine-tune plainly, from fresh heads."),
    click.option("--resume", is_flag=True, default=None, help="Carry on from the checkpoint in the --out folder."),
    click.option("--overwrite", is_flag=True, default=None, help="Replace the result or unfinished run in it."),
    console.text_options,
    console.label_options,
    console.hardware_options,
    console.import_option,
    console.json_option,
)


@click.command()
@click.option("--out", metavar="FOLDER", help="For the model, its report and its checkpoint.  [default: model]")
@click.option("--add-to", metavar="MODEL", help="Start from a trained model, and keep its tasks.")
@click.option("--minutes", type=float, help="Train for this long, with the schedule fitted to it.")
@job_options
def train(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Train one model on labelled files, each a task named after it; or on several columns of one, each a task too.

    \b
      extrabert train tickets.csv --text subject --text body --label team --label priority

    A file may be CSV, JSON Lines, Parquet, a workbook, CoNLL and more. For each task's own kind, columns, head and
    weight, or for a strategy, give one TOML file instead:

    \b
      epochs = 3
      strategy = { name = "pcgrad", main = "team" }
      [tasks.team]
      file = "tickets.csv"
      text = "body"
      label = "team"
      head = { name = "mlp", depth = 2 }

    Training saves checkpoints as it goes and on Ctrl-C. Run the same command with --resume to carry on.
    """
    arguments = job_arguments(files, options, {"out": "model"}, {})

    from extrabert import auto, distributed

    with console.resumable():
        model = auto.train(**arguments)
    if distributed.is_main():
        show_result(model, Path(arguments["out"]), as_json)


def job_arguments(
    files: tuple[str, ...], options: dict[str, Any], defaults: dict[str, Any], fixed: dict[str, Any]
) -> dict[str, Any]:
    """A TOML file overrules `defaults`, the user's options overrule it, and `fixed` overrules all."""
    from extrabert.cli import job

    options = console.given(options)
    for_every_task = {name: options.pop(name) for name in (*job.READING_KEYS, "kind") if name in options}
    labels = for_every_task.pop("label") if isinstance(for_every_task.get("label"), dict) else None
    if any(file.lower().endswith(".toml") for file in files):
        if len(files) > 1:
            raise click.UsageError("Give one TOML file, or data files, but not both.")
        described = job.read_toml(Path(files[0]), labels)
    elif labels:
        prefixes = [f"{name}_" for name in _names(files)] if len(files) > 1 else [""]
        in_files = zip(prefixes, files, strict=True)
        described = {"tasks": {p + n: {"file": file, "label": labels[n]} for p, file in in_files for n in labels}}
    else:
        described = {"tasks": {name: {"file": file} for name, file in zip(_names(files), files, strict=True)}}
    return job.arguments(defaults | described | options | fixed, for_every_task, files[0])


def _names(files: tuple[str, ...]) -> list[str]:
    """Files of the same name are told apart by their folders, or else by their extensions."""
    for name_of in (console.task_name, lambda f: Path(f).absolute().parent.name, lambda f: Path(f).name, str):
        plain = list(map(console.task_name, files))
        names = [name if plain.count(name) == 1 else name_of(file) for name, file in zip(plain, files, strict=True)]
        if len(set(names)) == len(files):
            return names
    raise click.UsageError("The same file is given twice. For two tasks from one file, repeat --label.")


def show_result(model: Any, out: Path, as_json: bool) -> None:
    report = model.report
    content = {"out": str(out), "scores": model.scores and asdict(model.scores)}
    if report is None:
        console.show(as_json, content, f"That run has already finished. Its model is in {out}.")
        return
    tasks = {
        name: {key: value for key, value in vars(task).items() if key not in ("findings", "answers")}
        | {"concerns": task.concerns}
        for name, task in report.tasks.items()
    }
    content |= {"steps": report.steps, "seconds": report.seconds, "tasks": tasks, "notes": report.notes}
    content |= {"settings": report.settings, "folds": report.folds}
    content |= {"teacher": asdict(report.teacher), "student": asdict(report.student)} if report.teacher else {}
    console.show(as_json, content, f"{report}\nSaved the model in {out}. Open {out / 'report.html'} for the report.")
