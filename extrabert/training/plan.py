"""What is decided for the user before training: each task's kind, its dev set, and the length of the run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from extrabert.data import Example, Splits
from extrabert.data.example import as_examples
from extrabert.errors import InputError, require, require_choice
from extrabert.model import Tokenizer
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data, dev_of, train_of
from extrabert.tasks import TASKS, Task
from extrabert.tasks.inference import infer_task
from extrabert.training.earlier import Start, changed_task, held_out_before, same_rows
from extrabert.training.feed import chosen_dev, fitted
from extrabert.training.holdout import checksum, held_out_again, hold_out
from extrabert.training.schedule import DEFAULT_EPOCHS

LEAST_STEPS = 200
_MOST_EPOCHS = 30

TaskChoice = Task | str | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    tasks: dict[str, Task]
    splits: dict[str, Splits]
    notes: list[str]
    held_out: dict[str, list[int]]

    @classmethod
    def of(
        cls,
        data: Mapping[str, Data],
        choices: Mapping[str, TaskChoice],
        dev: Mapping[str, Data],
        start: Start,
        seed: int,
    ) -> Self:
        model = start if isinstance(start, MultiTaskModel) else None
        known, earlier = model.tasks if model else {}, held_out_before(start)
        require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'team': tickets}.")
        for name in [*choices, *dev]:
            require_choice("task", name, data)
        given = {name: _splits(data[name], dev.get(name)) for name in data}
        tasks = {n: _task(n, given[n].train, choices.get(n, {}), data[n], known.get(n)) for n in data}
        trained = [name for name in known if model and name not in model.untrained]
        again = dict(given)
        for name in (name for name in data if not given[name].dev):
            if rows := model.held_out.get(name) if model and name in trained else same_rows(given[name].train, earlier):
                again[name] = held_out_again(given[name], rows)
        splits = hold_out(again, {name: fitted(name, tasks[name], given[name].train) for name in data}, seed, trained)
        notes = [*_notes_of_readers([*data.values(), *dev.values()]), *_decisions(given, splits, tasks, trained)]
        held = {name: sorted(set(map(checksum, splits[name].dev))) for name in data if not given[name].dev}
        return cls(tasks, splits, notes, held)

    def choose_epochs(self, batch_size: int, tokenizer: Tokenizer) -> int:
        examples = sum(len(task.expand(self.splits[name].train, tokenizer)) for name, task in self.tasks.items())
        epochs = min(max(DEFAULT_EPOCHS, math.ceil(LEAST_STEPS * batch_size / max(1, examples))), _MOST_EPOCHS)
        self.notes.append(f"Training for {epochs} epochs.")
        return epochs


def _splits(data: Data, dev: Data | None) -> Splits:
    return Splits(list(as_examples(train_of(data))), list(as_examples(chosen_dev(data, dev))))


def _task(name: str, examples: Sequence[Example], choice: TaskChoice, data: Data, known: Task | None) -> Task:
    if isinstance(choice, Task):
        return changed_task(name, known, choice) if known else choice
    require(isinstance(choice, str | Mapping), f"Give {name!r} a task such as eb.Regression(1, 5), or a kind's name.")
    options: dict[str, Any] = {"kind": choice} if isinstance(choice, str) else dict(choice)
    if known:
        return changed_task(name, known, options)
    settled = {**getattr(train_of(data), "task", {}), **getattr(data, "task", {})}
    if isinstance(data, Splits) and data.labels and options.get("kind") in (None, settled.get("kind")):
        settled["labels"] = data.labels
    if options.get("kind", settled.get("kind")) != settled.get("kind"):
        takes_labels = "labels" in TASKS.find(str(options["kind"])).__dataclass_fields__
        settled = {"labels": settled["labels"]} if takes_labels and "labels" in settled else {}
    options = settled | options
    try:
        return infer_task(examples, **options)
    except InputError as error:
        source = f" ({examples[0].origin.rpartition(', ')[0]})" if examples and examples[0].origin else ""
        raise InputError(f"Task {name!r}{source}: {error}") from None


def _notes_of_readers(sources: Sequence[Data]) -> list[str]:
    parts = [part for source in sources for part in (train_of(source), dev_of(source))]
    return list(dict.fromkeys(note for part in parts for note in getattr(part, "notes", ())))


def _decisions(
    given: Mapping[str, Splits], splits: Mapping[str, Splits], tasks: Mapping[str, Task], trained: Sequence[str]
) -> Iterator[str]:
    for name, part in splits.items():
        yield f"{name}: {tasks[name].describe()}."
        training = f"{name}: {len(part.train):,} {'pairs' if part.train[0].is_pair else 'texts'} to train on"
        if part.dev:
            yield f"{training}, and {len(part.dev):,} {'given' if given[name].dev else 'held out'} for dev."
        elif name in trained:
            yield f"{training}, and no dev scores: the model may have learnt any of them. Give it new examples as dev."
        else:
            yield f"{training}, and no dev scores: the examples are too few, or share too many texts, to hold any out."
