"""What is decided for the user before training: each task's kind, its dev set, and the length of the run."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import compress
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from extrabert import distributed
from extrabert.auto.detect_kind import detect_task
from extrabert.auto.folds import FOLDS, assign_folds
from extrabert.auto.holdout import hold_out
from extrabert.auto.task_defaults import can_probe, with_defaults, with_mean_pooling
from extrabert.data import Example, Split, Splits
from extrabert.data.labels import label_key
from extrabert.data.learnt_rows import LearntRows
from extrabert.decoding.sentence_vectors import Pooling
from extrabert.errors import InputError, quote_list, require, require_choice
from extrabert.heads import TaskHead
from extrabert.inference.examples import Data
from extrabert.inference.provenance import Provenance, require_own_label_column, splits_for
from extrabert.log import logger
from extrabert.model import BertEncoder
from extrabert.model.encoder import NEW_ENCODER
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.new_labels import can_add_labels
from extrabert.tasks import TASKS, Classification, MultiLabel, Retrieval, Tagging, Task
from extrabert.tasks.labelled import in_order, is_list_of_labels
from extrabert.tokenization import Tokenizer
from extrabert.training.dev_rows import RunRows
from extrabert.training.schedule import DEFAULT_EPOCHS
from extrabert.training.task_data import fitted

# A stopped run resumes under the rules that it began with. In version 1, a shuffle chose the dev rows, and heads
# ignored a checkpoint's own pooling. Up to version 2, tasks with the same texts shared no rows, the encoder
# was BERT-base, and there was no probe.
PLAN_VERSION = 3
MIN_STEPS = 200
_MAX_EPOCHS = 30
_FEW_ROWS, _FEW_CHARACTERS = 1000, 300_000

TaskChoice = Task | str | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """Planning comes before an encoder is loaded, so that a mistake in the data does not wait for a download."""

    tasks: dict[str, Task]
    fitted: dict[str, Task]
    given: dict[str, Splits]
    old_tasks: list[str]
    notes: list[str]
    version: int = PLAN_VERSION
    splits: dict[str, Splits] = field(default_factory=dict)
    probed: Sequence[str] = ()
    is_plain: bool = True
    """Fine-tuning keeps the trainer's own settings."""
    folds: dict[str, NDArray[np.int64]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: Mapping[str, Data],
        choices: Mapping[str, TaskChoice],
        dev: Mapping[str, Data],
        model: MultiTaskModel | None = None,
        version: int = PLAN_VERSION,
    ) -> Self:
        known, provenance = (model.tasks, model.provenance) if model else ({}, {})
        require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'team': tickets}.")
        require(isinstance(dev, Mapping), "Give dev examples by their task's name, as in dev={'team': examples}.")
        for name in [*choices, *dev]:
            require_choice("task", name, data)
        given = {name: splits_for(name, data[name], dev.get(name), provenance) for name in data}
        readings = {
            name: Provenance(part.train.reading) for name, part in given.items() if isinstance(part.train, Split)
        }
        for name in readings:
            if isinstance(examples := given[name].dev, Split):
                require_own_label_column(name, examples, readings)
        tasks = {name: _task(name, part, choices.get(name, {}), known.get(name)) for name, part in given.items()}
        if version == 1:
            for name, task in tasks.items():
                tasks[name] = replace(task, head=task.head.with_default_pooling(cast(Pooling, str(task.head.pooling))))
        fitted_tasks = {name: fitted(name, task, given[name].train) for name, task in tasks.items()}
        notes = (note for s in given.values() for part in (s.train, s.dev) for note in getattr(part, "notes", ()))
        return cls(tasks, fitted_tasks, given, list(known), list(dict.fromkeys(notes)), version)

    @property
    def is_current(self) -> bool:
        return self.version > 2

    @property
    def has_few_rows(self) -> bool:
        """Few enough that each counts, and that training on them several times is quick."""
        if any(len(splits.train) > _FEW_ROWS for splits in self.given.values()):
            return False
        rows = {example.texts for splits in self.given.values() for example in splits.train}
        return len(rows) <= _FEW_ROWS and sum(len(text) for texts in rows for text in texts) <= _FEW_CHARACTERS

    def note(self, text: str) -> None:
        """Log a decision, and keep it for the report."""
        self.notes.append(text)
        if distributed.is_main():
            logger.info(text)

    def with_task_defaults(self, encoder: BertEncoder, max_length: int | None, *, probe: bool, frozen: bool) -> Self:
        """Settle the new tasks' open settings, and which of them get a probe. `max_length` is the user's own."""
        new = [name for name in self.tasks if name not in self.old_tasks and self.is_current]
        open_to_recipe = new if probe and encoder.name != NEW_ENCODER else []
        probed = [name for name in open_to_recipe if can_probe(self.tasks[name])]
        tagged = [name for name in open_to_recipe if type(self.tasks[name]) is Tagging]
        searches = [name for name in open_to_recipe if type(self.tasks[name]) is Retrieval]
        is_plain = frozen or len(probed) + len(tagged) + len(searches) < len(self.tasks)
        # Beside a task that starts from a random head, a probe would only add its own time.
        probed = probed if frozen or len(probed) + len(searches) == len(self.tasks) else []
        tasks = dict(self.tasks)
        for name in new:
            task = with_mean_pooling(tasks[name], encoder) if name in probed else tasks[name]
            tasks[name] = with_defaults(name, task, self.given[name].train, encoder, max_length, self.notes.append)
        return replace(self, tasks=tasks, probed=probed, is_plain=is_plain)

    def with_dev_sets(
        self,
        encoder_rows: LearntRows,
        provenance: Mapping[str, Provenance],
        seed: int,
        *,
        may_cross_validate: bool = False,
    ) -> Self:
        """Hold out dev rows for the tasks that have none, from the rows that the weights have never learnt.

        Few rows get `folds` instead, if the weights know none of them.
        """
        rows = RunRows(self.given, self.tasks, encoder_rows, provenance)
        splits, learnt = dict(self.given), dict[str, list[bool]]()
        for name, part in ((name, part) for name, part in self.given.items() if not part.dev):
            unrecorded = name in rows.unrecorded_tasks and (self.version > 1 or name in self.old_tasks)
            if unrecorded or name in rows.are_old_files:
                is_dev = encoder_rows.are_old_dev(part.train)
                if not is_dev.all():
                    splits[name] = Splits(list(compress(part.train, ~is_dev)), list(compress(part.train, is_dev)))
                learnt[name] = [True] * len(splits[name].train)
            else:
                learnt[name] = rows.learnt_earlier(name, part.train).tolist()
        are_all_new = learnt.keys() == splits.keys() == set(self.probed) and not any(map(any, learnt.values()))
        if (
            may_cross_validate
            and are_all_new
            and self.has_few_rows
            and (folds := assign_folds(splits, self.fitted, seed))
        ):
            notes = [line for name in splits for line in _cross_validation_notes(name, self.tasks[name], splits[name])]
            return replace(self, splits=splits, folds=folds, notes=[*self.notes, *notes])
        splits = hold_out(splits, self.fitted, seed, learnt, by_text=self.version > 1)
        for name, part in self.given.items():
            if isinstance(part.train, Split):
                splits[name] = replace(splits[name], train=Split(splits[name].train, reading=part.train.reading))
        return replace(self, splits=splits, notes=[*self.notes, *_decisions(self.given, splits, self.tasks, learnt)])

    def count_rows(self, tokenizer: Tokenizer, *, share_rows: bool = True) -> int:
        rows: Counter[Hashable] = Counter()
        for name, task in self.tasks.items():
            owner = None if share_rows and self.is_current and not task.augments else name
            rows |= Counter((owner, example.texts) for example in task.expand(self.splits[name].train, tokenizer))
        return rows.total()

    def choose_epochs(self, batch_size: int, rows: int) -> int:
        """For a run without a probe."""
        epochs = min(max(DEFAULT_EPOCHS, math.ceil(MIN_STEPS * batch_size / max(1, rows))), _MAX_EPOCHS)
        self.note(f"Training for {epochs} epochs.")
        return epochs


def _task(name: str, data: Splits, choice: TaskChoice, known: Task | None) -> Task:
    if isinstance(choice, Task):
        return changed_task(name, known, choice) if known else choice
    require(isinstance(choice, str | Mapping), f"Give {name!r} a task such as eb.Regression(1, 5), or a kind's name.")
    options: dict[str, Any] = {"kind": choice} if isinstance(choice, str) else dict(choice)
    if known:
        return changed_task(name, known, _new_labels(known, data.train) | options)
    examples, from_file = data.train, {**getattr(data.train, "task", {}), **data.task}
    if data.labels and options.get("kind") in (None, from_file.get("kind")):
        from_file["labels"] = data.labels
    if {"low", "high"} & set(options):
        from_file.pop("labels", None)
    if options.get("kind", from_file.get("kind")) != from_file.get("kind"):
        takes_labels = "labels" in TASKS.find(str(options["kind"])).__dataclass_fields__
        from_file = {"labels": from_file["labels"]} if takes_labels and "labels" in from_file else {}
    options = from_file | options
    require(
        examples or not (data.dev or data.test),
        f"Task {name!r} has only dev and test examples. Give it some to train on, or read its table with split=False.",
    )
    try:
        return detect_task(examples, **options)
    except InputError as error:
        file = examples[0].origin.rpartition(", ")[0] if examples and examples[0].origin else ""
        columns = examples.reading.names("label") if isinstance(examples, Split) else ()
        source = f" ({file}{f', column {quote_list(columns)}' * bool(columns)})" if file else ""
        raise InputError(f"Task {name!r}{source}: {error}") from None


def _new_labels(task: Any, examples: Sequence[Example]) -> dict[str, Any]:
    """None are added where the data has none of the task's own, which more likely means another coding of them."""
    if type(task) not in (Classification, MultiLabel):
        return {}
    lists = (e.label if isinstance(task, MultiLabel) and is_list_of_labels(e.label) else [e.label] for e in examples)
    found = {label for labels in lists for label in labels if isinstance(label, str | int | float)}
    known = set(map(label_key, task.labels))
    new = [label for label in found if label not in task.labels and label_key(label) not in known]
    return {"labels": [*task.labels, *in_order(new)]} if 0 < len(new) < len(found) else {}


def _cross_validation_notes(name: str, task: Task, splits: Splits) -> list[str]:
    rows = f"{len(splits.train):,} {'pairs' if splits.train[0].is_pair else 'texts'}"
    return [
        f"{name}: {task.describe()}.",
        f"{name}: {rows} to train on. None can be spared, so {FOLDS}-fold cross-validation gives the scores.",
    ]


def _decisions(
    given: Mapping[str, Splits],
    splits: Mapping[str, Splits],
    tasks: Mapping[str, Task],
    learnt: Mapping[str, list[bool]],
) -> Iterator[str]:
    for name, part in splits.items():
        yield f"{name}: {tasks[name].describe()}."
        training = f"{name}: {len(part.train):,} {'pairs' if part.train[0].is_pair else 'texts'} to train on"
        if given[name].test:
            training += f", {len(given[name].test):,} kept for testing"
        if part.dev:
            yield f"{training}, and {len(part.dev):,} {'given' if given[name].dev else 'held out'} for dev."
        elif any(learnt[name]):
            yield f"{training}, and no dev scores: the model may have learnt them all. Give it new examples as dev."
        else:
            yield f"{training}, and no dev scores: the examples are too few, or share too many texts, to hold any out."


def changed_task(name: str, known: Task, choice: Task | Mapping[str, Any]) -> Task:
    """The model's task, with those of the user's arguments that leave its head as it is."""
    if isinstance(choice, Task):
        # A keyword that is None keeps the value that training fitted.
        given = {f.name: v for f in fields(choice) if (v := getattr(choice, f.name)) is not None or not f.kw_only}
        choice = {"kind": TASKS.name_of(choice), **given}
    options = dict(choice)
    refusal = f"The model has {name!r} already, with another kind, head or labels. Keep them, or use a new name."
    require(options.pop("kind", TASKS.name_of(known)) == TASKS.name_of(known), refusal)
    for option in options:
        require_choice(f"option of the task {name!r}:", option, [field.name for field in fields(known)])
    if isinstance(head := options.get("head"), TaskHead):
        options["head"] = head.with_default_pooling(known.head.pooling)
    if "labels" in options and getattr(known, "tuned_offsets", None):
        options["tuned_offsets"] = None  # They are one for each label, and training tunes them again.
    try:
        changed = replace(known, **options)
    except TypeError as error:
        raise InputError(f"An option of the task {name!r} is of the wrong type ({error}). Correct it.") from error
    old, new = (getattr(task, "labels", ()) for task in (known, changed))
    adds_labels = can_add_labels(known) and new[: len(old)] == old
    same = ["head"] if adds_labels else ["head", "outputs", "labels"]
    require(all(getattr(changed, a, None) == getattr(known, a, None) for a in same), refusal)
    return changed
