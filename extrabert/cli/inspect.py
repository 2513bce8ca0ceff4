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
@console.import_option
@console.json_option
def inspect(path: str, as_json: bool, **options: Any) -> None:
    """Show how a data file is read, or what a saved model's folder holds."""
    if Path(path).is_dir() and (_holds_a_model(Path(path)) or not any(map(Path.is_dir, Path(path).iterdir()))):
        console.show(as_json, *_model(Path(path)))
    else:
        console.show(as_json, *_data(path, console.given(options)))


def _holds_a_model(folder: Path) -> bool:
    """An interrupted save may have left the files in a hidden subfolder."""
    return any(any(folder.glob(pattern)) for pattern in ("config.json", ".*/config.json", "checkpoint/checkpoint.json"))


def _model(folder: Path) -> tuple[dict[str, Any], str]:
    from extrabert.multitask import MultiTaskModel

    model = MultiTaskModel.from_pretrained(folder, device="cpu")
    encoder = model.encoder
    shape = {
        "layers": encoder.config.num_hidden_layers,
        "width": encoder.width,
        "max_length": encoder.tokenizer.max_length,
    }
    tasks = {
        name: {
            "description": task.describe(),
            "pairs": task.takes_pairs,
            "head": repr(task.head),
            "weight": task.weight,
            "own_layers": model.own_layers[name],
            "megabytes": sum(weight.nbytes for part in model.modules_of([name]) for weight in part.parameters()) / 1e6,
            "added_time": model.own_layers[name] / max(1, len(encoder.layers)),
        }
        for name, task in model.tasks.items()
    }
    lines = ["Encoder: {layers} layers of width {width}, which read {max_length} tokens at a time.".format(**shape)]
    for name, task in tasks.items():
        lines += [f"{name}{' (pairs)' if task['pairs'] else ''}: {task['description']}", f"  head: {task['head']}"]
        own = f"{task['own_layers']} layer(s) of its own, " * bool(task["own_layers"])
        lines += [
            f"  adds {own}{task['megabytes']:.2f} MB, and about {task['added_time']:.0%} to the time for all tasks"
        ]
    if model.scores:
        lines += ["Dev scores:", str(model.scores)]
    return {"encoder": shape, "tasks": tasks, "scores": model.scores and asdict(model.scores)}, "\n".join(lines)


def _data(file: str, options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    from extrabert.data.request import Request, read_requests

    label = options.pop("label", None)
    labels = label if isinstance(label, dict) else {"": label}
    options = {"split": None, "separator_is_shared": len(labels) > 1} | options
    data = read_requests(console.source_of(file), {name: Request(label=labels[name], **options) for name in labels})
    shown = {name: _task(splits) for name, splits in data.items()}
    if not isinstance(label, dict):
        return shown[""]
    text = "\n\n".join(f"{name}: {lines}" for name, (_, lines) in shown.items())
    return {"tasks": {name: content for name, (content, _) in shown.items()}}, text


def _task(splits: Any) -> tuple[dict[str, Any], str]:
    from extrabert.auto.detect_kind import detect_task

    examples = splits.train + splits.dev + splits.test if splits.dev or splits.test else splits.train
    try:
        task = detect_task(examples, **examples.task).describe()
    except InputError as error:
        task = f"none, because {console.with_flags(str(error))}"
    labels = (label for e in examples for label in (e.label if isinstance(e.label, list) else [e.label]))
    labels = (label.get("label") if isinstance(label, dict) else label for label in labels)
    counts = Counter(label for label in labels if isinstance(label, str | int | float)).most_common(100)
    first = [{key: getattr(e, key) for key in ("text", "text_pair", "label", "id")} for e in examples[:3]]
    lines = [
        f"{len(examples):,} examples. Task: {task}",
        *map(console.with_flags, examples.notes),
        *(["Commonest labels: " + ", ".join(f"{quoted(label)} ({n:,})" for label, n in counts[:10])] if counts else []),
        *("  " + ", ".join(f"{key}={quoted(value)}" for key, value in console.given(e).items()) for e in first),
    ]
    content = {"examples": len(examples), "skipped": examples.skipped, "task": task, "notes": examples.notes}
    return content | {"labels": counts, "first": first}, "\n".join(lines)
