"""From a TOML file, or the same keys given as flags, to the arguments of `eb.train`."""

import inspect
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from extrabert.cli import console
from extrabert.data import read
from extrabert.data.formats.opening import read_text
from extrabert.errors import InputError, quoted, require, require_choice
from extrabert.registry import Registry

READING_KEYS = list(inspect.signature(read).parameters)[1:]
_TOP_LEVEL: dict[str, Any] = {
    **dict.fromkeys(["out", "encoder", "add_to", "device", "precision", "log", "tensorboard"], str),
    **dict.fromkeys(["resume", "overwrite", "frozen"], bool),
    **dict.fromkeys(["epochs", "max_steps", "max_length"], int),
    "minutes": int | float,
    "strategy": str | dict,
    "tasks": dict,
}


def read_toml(path: Path) -> dict[str, Any]:
    """Paths in the file are relative to its folder."""
    try:
        described = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Write text in straight quotes, and a Windows path in single ones."
        ) from error
    for key, value in described.items():
        kinds = _TOP_LEVEL.get(key, object)
        require(
            isinstance(value, kinds), f"{path}: {key} must be {getattr(kinds, '__name__', kinds)}, not {quoted(value)}."
        )
    tasks = described.get("tasks", {})
    require(
        tasks and all(isinstance(task, dict) and isinstance(task.get("file"), str) for task in tasks.values()),
        f'{path} needs a table for each task, such as [tasks.team], with file = "tickets.csv" under it.',
    )
    for table in (described, *tasks.values()):
        for key in ("file", "dev", "out", "log", "tensorboard", "encoder", "add_to"):
            if key in table:
                beside = path.parent / Path(str(table[key])).expanduser()
                may_be_on_hub = key in ("encoder", "add_to") and not beside.is_dir()
                table[key] = table[key] if may_be_on_hub else str(beside)
    return described


def arguments(described: Mapping[str, Any], for_every_task: Mapping[str, Any], source: str) -> dict[str, Any]:
    options = dict(described)
    data, dev, tasks = {}, {}, {}
    earlier = None
    if "add_to" in options:
        from extrabert.multitask import MultiTaskModel
        from extrabert.multitask.provenance import reading_options

        require("encoder" not in options, "The model to add to brings its own encoder. Leave the encoder out.")
        earlier = MultiTaskModel.from_pretrained(options.pop("add_to"), **console.hardware(options))
        options["encoder"] = earlier
    for name, table in options.pop("tasks").items():
        task = tasks[name] = {**table, **for_every_task}
        reading = {key: task[key] if key == "labels" else task.pop(key) for key in READING_KEYS if key in task}
        if earlier and name in earlier.tasks:
            task.pop("labels", None)  # They give the file's order. The task has its own.
            reading = reading_options(earlier.tasks[name], earlier.provenance[name]) | reading
        elif "kind" in task:
            from extrabert.tasks import TASKS

            reading = TASKS.find(str(task["kind"])).reading_options() | reading
        try:
            data[name] = read(console.source_of(task.pop("file")), **reading)
        except InputError as error:
            if len(described["tasks"]) == 1 or console.with_flags(str(error)) == str(error):
                raise
            in_toml = f"In {source}, that is a key of [tasks.{name}], without the dashes."
            raise InputError(
                f"{error} {in_toml if source.lower().endswith('.toml') else console.FOR_ONE_FILE}"
            ) from error
        if "dev" in task:
            reading["like"] = reading.get("like") or data[name].reading
            dev[name] = read(task.pop("dev"), **reading)

    # Only now, so that a mistake in a file does not wait for torch to load.
    from extrabert import training
    from extrabert.gradients import STRATEGIES
    from extrabert.heads import HEADS
    from extrabert.training.settings import Settings

    for key in options:
        require_choice(f"key in {source}:", key, [*_TOP_LEVEL, *vars(Settings())])
    if "strategy" in options:
        options["strategy"] = build(STRATEGIES, options["strategy"])
    for task in tasks.values():
        if "head" in task:
            task["head"] = build(HEADS, task["head"])
    if options.get("keep_best") is False:
        options["keep_best"] = None  # TOML has no null.
    logs = {"log": training.JsonLinesLog, "tensorboard": training.TensorBoard}
    callbacks = [make(options.pop(key)) for key, make in logs.items() if key in options]
    return {"data": data, "dev": dev, "tasks": {n: t for n, t in tasks.items() if t}, "callbacks": callbacks, **options}


def build(registry: Registry[Any], described: Any) -> Any:
    """A registered name, or a table of `name` and arguments. A table with a `name` inside it is built the same way."""
    table = dict(described) if isinstance(described, dict) else {"name": described}
    require(
        isinstance(table.get("name"), str),
        f'Give the {registry.kind} a name, as in {{ name = "{next(iter(registry))}" }}.',
    )
    name = table.pop("name")
    nested = {k: build(registry, v) for k, v in table.items() if k == "top" or (isinstance(v, dict) and "name" in v)}
    try:
        return registry.find(name)(**table | nested)
    except TypeError as error:
        raise InputError(
            f"The {registry.kind} {name!r} does not take these options ({error}). Correct them."
        ) from error
