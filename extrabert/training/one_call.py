"""From labelled examples to a trained model in one call."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from extrabert import processes
from extrabert.data import Split
from extrabert.errors import InputError, listing, require
from extrabert.gradients import Strategy
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel, saving
from extrabert.multitask.examples import Data, train_of
from extrabert.training.callbacks import Callback
from extrabert.training.checkpoints import AlreadyFinishedError
from extrabert.training.destination import Destination
from extrabert.training.plan import Plan, TaskChoice
from extrabert.training.settings import Settings
from extrabert.training.trainer import MultiTaskTrainer, held_fixed

DEFAULT_ENCODER = "google-bert/bert-base-uncased"


def train(
    data: Mapping[str, Data],
    encoder: str | Path | BertEncoder | MultiTaskModel = DEFAULT_ENCODER,
    epochs: int | None = None,
    *,
    tasks: Mapping[str, TaskChoice] | None = None,
    dev: Mapping[str, Data] | None = None,
    strategy: Strategy | None = None,
    max_steps: int | None = None,
    minutes: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    precision: str = "auto",
    frozen: bool = False,
    max_length: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> MultiTaskModel:
    """Work out each task from its examples, hold out dev sets where there are none, train, and return the model.

    What it decides is printed on standard error, and kept in `model.report`.

    Args:
        encoder: A hub name, a folder or an encoder; or a trained model, which then gets the new tasks too. An
            object is trained in place.
        epochs: By default three, and more for small data. `max_steps` and `minutes` are as in `fit`.
        tasks: Overrules a guess with a `Task`, a kind's name, or a dict of `kind` and the task's arguments.
        out: A folder for the model, its `report.html` and the checkpoint that `resume` carries on from.
        overwrite: Let the model replace one that is in `out`.
        frozen: Train only the heads.
        device, precision, max_length: For an encoder that is given by name.
        settings: As for `MultiTaskTrainer`.

    >>> model = train({"team": read("tickets.csv", text="body", label="team")}, epochs=3)
    """
    require(out is not None or not resume, "resume=True needs the run's folder. Give it as out=.")
    checked = Settings.of(settings)
    destination = None if out is None else Destination(out, overwrite=overwrite)
    if destination:
        destination.check(resume=resume)

    known = encoder.tasks if isinstance(encoder, MultiTaskModel) else {}
    plan = Plan.of(data, tasks or {}, dev or {}, encoder, checked.seed)
    chosen, notes = plan.tasks, plan.notes
    if without_data := [name for name in known if name not in data]:
        notes.append(f"The encoder is frozen, so that {listing(without_data)} stay as they are without their data.")
    if not isinstance(encoder, BertEncoder | MultiTaskModel):
        if (Path(encoder).expanduser() / saving.TASKS_FILE).exists():
            notes.append(
                f"Took only the encoder of {encoder}. To keep its tasks, use --add-to, or load the model first."
            )
        encoder = BertEncoder.from_pretrained(encoder, device=device, precision=precision, max_length=max_length)
    model = encoder if isinstance(encoder, MultiTaskModel) else MultiTaskModel(encoder, chosen, seed=checked.seed)
    if (epochs, max_steps, minutes) == (None, None, None):
        epochs = plan.choose_epochs(checked.batch_size, model.encoder.tokenizer)
    if progress and processes.is_first():
        print(*notes, sep="\n", file=sys.stderr)

    trainer = MultiTaskTrainer(model, strategy, callbacks=callbacks, progress=progress, **settings)
    checkpoint = destination.checkpoints if destination else None
    try:
        with _with_tasks(model, plan, checked.seed), held_fixed([model.encoder] if frozen or without_data else []):
            report = trainer.fit(
                plan.splits, epochs, max_steps=max_steps, minutes=minutes, checkpoint=checkpoint, resume=resume
            )
    except AlreadyFinishedError:
        return MultiTaskModel.from_pretrained(Path(out or ""), device=device, precision=precision)
    report.notes += notes
    # Only now, so that a stopped call makes the same plan when it resumes on this encoder.
    model.encoder.held_out.update(*model.held_out.values())
    parts = {name: train_of(data[name]) for name in data}
    model.columns |= {name: part.columns for name, part in parts.items() if isinstance(part, Split) and part.columns}
    if destination:
        destination.save(model, report)
    return model


@contextmanager
def _with_tasks(model: MultiTaskModel, plan: Plan, seed: int) -> Iterator[None]:
    """Give the model the plan's tasks. A call that is refused before it trains leaves the model as it was."""
    before = dict(model.tasks)
    new = [name for name in plan.tasks if name not in before]
    try:
        for name in new:
            model.add_task(name, plan.tasks[name], seed=seed)
        model.tasks |= plan.tasks
        yield
    except InputError:
        model.tasks |= before
        raise
    finally:
        # A stopped run needs them too, to resume on this very model.
        model.held_out = {n: rows for n, rows in plan.held_out.items() if n not in model.untrained} | model.held_out
        for name in model.untrained.intersection(new):
            del model.heads[list(model.tasks).index(name)], model.tasks[name]
            model.untrained.remove(name)
