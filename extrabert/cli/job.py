"""From a TOML file, or the same keys given as flags, to the arguments of `eb.train`."""

import inspect
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from extrabert.cli import console
from extrabert.data import Splits, read
from extrabert.data.formats.opening import read_text
from extrabert.data.reader import by_task, options_by_task
from extrabert.data.request import Request, read_requests
from extrabert.errors import InputError, quoted, require, require_choice
from extrabert.registry import Registry

READING_KEYS = [*list(inspect.signature(read).parameters)[1:], "split"]
_TOP_LEVEL: dict[str, Any] = {
    **dict.fromkeys(["out", "encoder", "add_to", "device", "precision", "log", "tensorboard"], str),
    **dict.fromkeys(["resume", "overwrite", "frozen", "probe"], bool),
    **dict.fromkeys(["epochs", "max_steps", "max_length"], int),
    "minutes": int | float,
    "own_layers": int | dict,
    "strategy": str | dict,
    "tasks": dict,
}


def read_toml(path: Path, labels: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Paths in the file are relative to its folder. `labels` replaces its own top-level `label`."""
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
    require(not labels or "file" in described, f"Several --label need one file. Give {path} a file = key at its top.")
    tasks = described["tasks"] = _task_tables(path, described, labels)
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


def _task_tables(path: Path, described: dict[str, Any], labels: Mapping[str, Any] | None) -> dict[str, Any]:
    """Move a top-level `file`, with its `dev` and its reading keys, into a table for each of its label columns."""
    tables = described.get("tasks", {})
    if "file" not in described or not all(isinstance(table, dict) for table in tables.values()):
        return tables
    shared = {key: described.pop(key) for key in ("file", "dev", *READING_KEYS) if key in described}
    label = labels or shared.get("label")
    columns = {} if label is None else by_task(label, path)
    for name in (name for name, table in tables.items() if "file" not in table):
        if columns and "label" not in tables[name] and label is not None:
            require_choice(f"task in {path}:", name, columns)
        columns.setdefault(name, name)
    shared["separator_is_shared"] = len(columns) > 1 and isinstance(shared.get("label_separator"), str)
    options = options_by_task({key: value for key, value in shared.items() if key != "label"}, columns)
    own = {name: {} if "file" in tables.get(name, {}) else options[name] | {"label": columns[name]} for name in columns}
    for name in (name for name in own if "label_separator" in tables.get(name, {})):
        own[name].pop("separator_is_shared", None)
    return {name: own.get(name, {}) | tables.get(name, {}) for name in own | tables}


def arguments(described: Mapping[str, Any], for_every_task: Mapping[str, Any], source: str) -> dict[str, Any]:
    options = dict(described)
    earlier = None
    if "add_to" in options:
        from extrabert.inference.provenance import reading_options
        from extrabert.multitask import MultiTaskModel

        require("encoder" not in options, "The model to add to brings its own encoder. Leave the encoder out.")
        earlier = MultiTaskModel.from_pretrained(options.pop("add_to"), **console.hardware(options))
        options["encoder"] = earlier
    tasks = {name: {**table, **for_every_task} for name, table in options.pop("tasks").items()}
    files = {name: task.pop("file") for name, task in tasks.items()}
    dev_files = {name: task.pop("dev") for name, task in tasks.items() if "dev" in task}
    requests = {}
    for name, task in tasks.items():
        shares_file = list(files.values()).count(files[name]) > 1
        reading: dict[str, Any] = {"split": None, "to_train": "kind" not in task}
        reading["separator_is_shared"] = task.pop("separator_is_shared", False) or (
            shares_file and "label_separator" in for_every_task
        )
        given = {key: task[key] if key == "labels" else task.pop(key) for key in READING_KEYS if key in task}
        of_its_kind = {}
        if earlier and name in earlier.tasks:
            task.pop("labels", None)  # They give the file's order. The task has its own.
            of_its_kind = reading_options(earlier.tasks[name], earlier.provenance[name])
        elif "kind" in task:
            from extrabert.tasks import TASKS

            of_its_kind = TASKS.find(str(task["kind"])).reading_options()
        if "label_separator" in of_its_kind:
            reading["separator_is_shared"] = False
        requests[name] = Request(**reading | of_its_kind | given)

    data = _read(files, requests, source)
    for name in dev_files:
        like = requests[name].like or getattr(data[name].train, "reading", None)
        requests[name] = replace(requests[name], like=like, split=False if requests[name].split is False else None)
    dev = _read(dev_files, requests, source)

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


def _read(files: Mapping[str, str], requests: Mapping[str, Request], source: str) -> dict[str, Splits]:
    """Each file is opened once, for all of its tasks that open it alike."""
    data: dict[str, Splits] = {}
    for name, file in files.items():
        if name in data:
            continue
        alike = {n: requests[n] for n in files if (files[n], requests[n].opening) == (file, requests[name].opening)}
        try:
            data |= read_requests(console.source_of(file), alike)
        except InputError as error:
            in_toml = source.lower().endswith(".toml")
            has_others = len(requests) > 1 if in_toml else len(set(files.values())) > 1
            if not has_others or console.with_flags(str(error)) == str(error):
                raise
            where = f"[tasks.{name}]" if len(alike) == 1 else "the task's table, or of the file's top"
            advice = f"In {source}, that is a key of {where}, without the dashes." if in_toml else console.FOR_ONE_FILE
            raise InputError(f"{error} {advice}") from error
    for name in (name for name in data if requests[name].to_train and data[name].train):
        examples = data[name].train
        if examples[0].label is None and not getattr(examples, "task", None):
            notes = getattr(examples, "notes", ())
            notes += ("To learn to find each text's pair, give --kind retrieval.",) * examples[0].is_pair
            raise InputError(
                " ".join([f"{files[name]}: no example has a label. Name their column with label=.", *notes])
            )
    return {name: data[name] for name in files}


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
