"""From labelled examples to a trained model in one call."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from extrabert import processes
from extrabert.data import Example, Split, Splits
from extrabert.data.example import as_examples
from extrabert.errors import InputError, listing, require, require_choice
from extrabert.gradients import Strategy
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data, dev_of, train_of
from extrabert.tasks import Task
from extrabert.tasks.inference import infer_task
from extrabert.training.callbacks import Callback
from extrabert.training.checkpoints import AlreadyFinishedError
from extrabert.training.destination import Destination
from extrabert.training.feed import chosen_dev, fitted
from extrabert.training.holdout import hold_out
from extrabert.training.schedule import DEFAULT_EPOCHS
from extrabert.training.settings import Settings
from extrabert.training.trainer import MultiTaskTrainer, held_fixed

DEFAULT_ENCODER = "google-bert/bert-base-uncased"
_LEAST_STEPS = 200
_MOST_EPOCHS = 30

TaskChoice = Task | str | Mapping[str, Any]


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
        encoder: A hub name, a folder or an encoder; or a trained model, which then gets the new tasks too.
        epochs: By default three, and more for small data. `max_steps` and `minutes` are as in `fit`.
        tasks: Overrules a guess with a `Task`, a kind's name, or a dict of `kind` and the task's arguments.
        out: A folder for the model, its `report.html` and the checkpoint that `resume` carries on from.
        overwrite: Let the model replace one that is in `out`.
        frozen: Train only the heads.
        device, precision, max_length: For an encoder that is given by name.
        settings: As for `MultiTaskTrainer`.

    >>> model = train({"team": read("tickets.csv", text="body", label="team")}, epochs=3)
    """
    require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'team': tickets}.")
    require(out is not None or not resume, "resume=True needs the run's folder. Give it as out=.")
    checked = Settings.of(settings)
    tasks, dev = tasks or {}, dev or {}
    for name in [*tasks, *dev]:
        require_choice("task", name, data)
    destination = None if out is None else Destination(out, overwrite=overwrite)
    if destination:
        destination.check(resume=resume)

    given = {name: _splits(data[name], dev.get(name)) for name in data}
    known = encoder.tasks if isinstance(encoder, MultiTaskModel) else {}
    require(not set(known) & set(tasks), f"The model has {listing(known)} already. Leave them out of tasks=.")
    chosen = {name: _task(name, given[name].train, known.get(name) or tasks.get(name, {}), data[name]) for name in data}
    splits = hold_out(given, {name: fitted(name, chosen[name], given[name].train) for name in data}, checked.seed)
    notes = [*_notes_of_readers([*data.values(), *dev.values()]), *_decisions(given, splits, chosen)]
    if (epochs, max_steps, minutes) == (None, None, None):
        steps_per_epoch = sum(len(part.train) for part in splits.values()) / checked.batch_size
        epochs = min(max(DEFAULT_EPOCHS, math.ceil(_LEAST_STEPS / steps_per_epoch)), _MOST_EPOCHS)
        notes.append(f"Training for {epochs} epochs.")
    if without_data := [name for name in known if name not in data]:
        notes.append(f"The encoder is frozen, so that {listing(without_data)} stay as they are without their data.")
    if progress and processes.is_first():
        print(*notes, sep="\n", file=sys.stderr)

    if not isinstance(encoder, BertEncoder | MultiTaskModel):
        encoder = BertEncoder.from_pretrained(encoder, device=device, precision=precision, max_length=max_length)
    model = encoder if isinstance(encoder, MultiTaskModel) else MultiTaskModel(encoder, chosen, seed=checked.seed)
    for name in data:
        if name not in model.tasks:
            model.add_task(name, chosen[name], seed=checked.seed)
    model.columns |= {name: part.columns for name in data if isinstance(part := train_of(data[name]), Split)}

    trainer = MultiTaskTrainer(model, strategy, callbacks=callbacks, progress=progress, **settings)
    checkpoint = destination.checkpoints if destination else None
    try:
        with held_fixed([model.encoder] if frozen or without_data else []):
            report = trainer.fit(
                splits, epochs, max_steps=max_steps, minutes=minutes, checkpoint=checkpoint, resume=resume
            )
    except AlreadyFinishedError:
        return MultiTaskModel.from_pretrained(Path(out or ""), device=device, precision=precision)
    report.notes += notes
    if destination:
        destination.save(model, report)
    return model


def _splits(data: Data, dev: Data | None) -> Splits:
    return Splits(list(as_examples(train_of(data))), list(as_examples(chosen_dev(data, dev))))


def _task(name: str, examples: Sequence[Example], choice: TaskChoice, data: Data) -> Task:
    if isinstance(choice, Task):
        return choice
    require(isinstance(choice, str | Mapping), f"Give {name!r} a task such as eb.Regression(1, 5), or a kind's name.")
    options: dict[str, Any] = {"kind": choice} if isinstance(choice, str) else dict(choice)
    settled = {**getattr(train_of(data), "task", {}), **getattr(data, "task", {})}
    if isinstance(data, Splits) and data.labels:
        settled["labels"] = data.labels
    if options.get("kind") in (None, settled.get("kind")):
        options = settled | options
    try:
        return infer_task(examples, **options)
    except InputError as error:
        source = f" ({examples[0].origin.rpartition(', ')[0]})" if examples and examples[0].origin else ""
        raise InputError(f"Task {name!r}{source}: {error}") from None


def _notes_of_readers(sources: Sequence[Data]) -> list[str]:
    parts = [part for source in sources for part in (train_of(source), dev_of(source))]
    return list(dict.fromkeys(note for part in parts for note in getattr(part, "notes", ())))


def _decisions(given: Mapping[str, Splits], splits: Mapping[str, Splits], tasks: Mapping[str, Task]) -> Iterator[str]:
    for name, part in splits.items():
        yield f"{name}: {tasks[name].describe()}."
        training = f"{name}: {len(part.train):,} {'pairs' if part.train[0].is_pair else 'texts'} to train on"
        if part.dev:
            yield f"{training}, and {len(part.dev):,} {'given' if given[name].dev else 'held out'} for dev."
        else:
            yield f"{training}, and no dev scores: the examples are too few, or share too many texts, to hold any out."
