"""What an earlier training settles for one that starts from its model."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields, replace
from pathlib import Path
from typing import Any

from extrabert.data import Example
from extrabert.errors import require, require_choice
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel, saving
from extrabert.tasks import TASKS, Task
from extrabert.training.holdout import DEV_SHARE, checksum

Start = str | Path | BertEncoder | MultiTaskModel


def held_out_before(start: Start) -> Mapping[str, Sequence[int]]:
    """An encoder from a saved model's folder has learnt that model's rows too."""
    if isinstance(start, MultiTaskModel):
        return start.held_out
    return saving.read_held_out(Path(start.name if isinstance(start, BertEncoder) else start).expanduser())


def same_rows(examples: Sequence[Example], held_out: Mapping[str, Sequence[int]]) -> Sequence[int] | None:
    """The held-out rows of an earlier task that had these rows, under any name. A few chance matches do not count."""
    own = set(map(checksum, examples)) if held_out else set()
    likeliest = max(held_out.values(), key=lambda rows: len(own.intersection(rows)), default=())
    shared = len(own.intersection(likeliest))
    return likeliest if shared > min(len(likeliest), DEV_SHARE * len(own)) / 2 else None


def changed_task(name: str, known: Task, choice: Task | Mapping[str, Any]) -> Task:
    """The model's task, with those of the user's arguments that leave its head as it is."""
    if isinstance(choice, Task):
        given = {f.name: getattr(choice, f.name) for f in fields(choice) if getattr(choice, f.name) != _default(f)}
        choice = {"kind": TASKS.name_of(choice), **given}
    options = dict(choice)
    refusal = f"The model has {name!r} already, with another kind, head or labels. Keep them, or use a new name."
    require(options.pop("kind", TASKS.name_of(known)) == TASKS.name_of(known), refusal)
    for option in options:
        require_choice(f"option of the task {name!r}:", option, [field.name for field in fields(known)])
    changed = replace(known, **options)
    require(all(getattr(changed, a, None) == getattr(known, a, None) for a in ("head", "outputs", "labels")), refusal)
    return changed


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
