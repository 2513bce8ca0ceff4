"""What an earlier training settles for one that starts from its model."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from extrabert.data import Example
from extrabert.errors import InputError, require, require_choice
from extrabert.model import BertEncoder
from extrabert.model.checkpoint import read_held_out
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import TASKS, Task
from extrabert.training.holdout import MOST_DEV_EXAMPLES, checksum

Start = str | Path | BertEncoder | MultiTaskModel
_LEAST_SHARED_ROWS, _LEAST_SHARE = 3, 0.01


def held_out_before(start: Start) -> set[int]:
    """An encoder from a saved model's folder has learnt that model's rows too."""
    if isinstance(start, MultiTaskModel):
        return start.encoder.held_out.union(*start.held_out.values())
    return start.held_out if isinstance(start, BertEncoder) else read_held_out(Path(start).expanduser())


def same_rows(examples: Sequence[Example], held_out: set[int]) -> set[int]:
    """The rows that any earlier task held out, if they are too many for chance. The model then knows the others."""
    own = set(map(checksum, examples)) if held_out else set()
    shared = own & held_out
    # A very large task holds out less than that share.
    enough = min(_LEAST_SHARE * len(own), MOST_DEV_EXAMPLES / 2)
    return shared if len(shared) >= max(_LEAST_SHARED_ROWS, enough) else set()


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
    try:
        changed = replace(known, **options)
    except TypeError as error:
        raise InputError(f"An option of the task {name!r} is of the wrong type ({error}). Correct it.") from error
    require(all(getattr(changed, a, None) == getattr(known, a, None) for a in ("head", "outputs", "labels")), refusal)
    return changed
