"""Rules for continuing from a trained model."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from extrabert.errors import InputError, require, require_choice
from extrabert.heads import TaskHead
from extrabert.tasks import TASKS, Task


def changed_task(name: str, known: Task, choice: Task | Mapping[str, Any]) -> Task:
    """The model's task, with those of the user's arguments that leave its head as it is."""
    if isinstance(choice, Task):
        # A keyword that is None is for training to settle, which it has done.
        given = {f.name: v for f in fields(choice) if (v := getattr(choice, f.name)) is not None or not f.kw_only}
        choice = {"kind": TASKS.name_of(choice), **given}
    options = dict(choice)
    refusal = f"The model has {name!r} already, with another kind, head or labels. Keep them, or use a new name."
    require(options.pop("kind", TASKS.name_of(known)) == TASKS.name_of(known), refusal)
    for option in options:
        require_choice(f"option of the task {name!r}:", option, [field.name for field in fields(known)])
    if isinstance(head := options.get("head"), TaskHead):
        options["head"] = head.with_default_pooling(known.head.pooling)
    try:
        changed = replace(known, **options)
    except TypeError as error:
        raise InputError(f"An option of the task {name!r} is of the wrong type ({error}). Correct it.") from error
    require(all(getattr(changed, a, None) == getattr(known, a, None) for a in ("head", "outputs", "labels")), refusal)
    return changed
