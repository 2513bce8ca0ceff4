"""`extrabert inspect`."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from extrabert.cli import console
from extrabert.errors import InputError, quoted


@click.command()
@click.argument("path")
@console.text_options
@console.label_options
@click.option("--no-label", is_flag=True, help="The file has no labels.")
@console.import_option
@console.json_option
def inspect(path: str, no_label: bool, as_json: bool, **options: Any) -> None:
    """Show how a data file is read, or what a saved model's folder holds."""
    if Path(path).is_dir():
        console.show(as_json, *_model(Path(path)))
    else:
        console.show(as_json, *_data(path, console.given(options) | ({"label": False} if no_label else {})))


def _model(folder: Path) -> tuple[dict[str, Any], str]:
    from extrabert.multitask import MultiTaskModel

    model = MultiTaskModel.from_pretrained(folder, device="cpu")
    encoder = model.encoder
    shape = {"layers": len(encoder.layers), "width": encoder.width, "max_length": encoder.tokenizer.max_length}
    tasks = {
        name: {
            "description": task.describe(),
            "pairs": task.takes_pairs,
            "head": repr(task.head),
            "weight": task.weight,
        }
        for name, task in model.tasks.items()
    }
    lines = ["Encoder: {layers} layers of width {width}; texts are cut at {max_length} tokens.".format(**shape)]
    for name, task in tasks.items():
        lines += [f"{name}{' (pairs)' if task['pairs'] else ''}: {task['description']}", f"  head: {task['head']}"]
    if model.scores:
        lines += ["Dev scores:", str(model.scores)]
    return {"encoder": shape, "tasks": tasks, "scores": model.scores and asdict(model.scores)}, "\n".join(lines)


def _data(file: str, options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    from extrabert.data import read

    examples = read(console.source_of(file), **options)
    from extrabert.auto.detect_kind import detect_task

    try:
        task = detect_task(examples, **examples.task).describe()
    except InputError as error:
        task = f"none, because {console.with_flags(str(error))}"
    labels = (label for e in examples for label in (e.label if isinstance(e.label, list) else [e.label]))
    counts = Counter(label for label in labels if isinstance(label, str | int | float)).most_common(100)
    first = [{key: getattr(e, key) for key in ("text", "text_pair", "label", "id")} for e in examples[:3]]
    lines = [
        f"{len(examples):,} examples. Task: {task}",
        *examples.notes,
        *(["Commonest labels: " + ", ".join(f"{quoted(label)} ({n:,})" for label, n in counts[:10])] if counts else []),
        *("  " + ", ".join(f"{key}={quoted(value)}" for key, value in console.given(e).items()) for e in first),
    ]
    content = {"examples": len(examples), "skipped": examples.skipped, "task": task, "notes": examples.notes}
    return content | {"labels": counts, "first": first}, "\n".join(lines)
