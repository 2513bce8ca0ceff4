"""A run's data, and its tasks' probes."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from extrabert import distributed
from extrabert.auto.folds import FOLDS
from extrabert.auto.plan import Plan
from extrabert.auto.probing.heads import Fold, Probe, fit_probe, read_features
from extrabert.auto.probing.linear_fit import LinearFit
from extrabert.auto.recipe import SOLVED, Given, epochs_for, skill
from extrabert.auto.task_defaults import as_siamese, label_names
from extrabert.data import Split, Splits
from extrabert.log import about, logger
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Task
from extrabert.tasks.rows import length_of, rows_by_group
from extrabert.training.evaluation import DevResult, score_outputs
from extrabert.training.run_data import RunData
from extrabert.training.task_data import TaskData

# How many of a task's training tokens are read before fine-tuning, and before one that the user keeps short.
_MAX_TOKENS, _MAX_TOKENS_BEFORE_A_SHORT_RUN = 1_000_000, 50_000
_FORWARD_PASSES_IN_A_STEP = 3
_FEW_PAIRS, _SIAMESE_SKILL = 1000, 0.5


class Probes:
    """Making one fits the probes of `plan.probed`. The model's weights stay as they are.

    Attributes:
        data: What training takes.
        scored: Each task's data as it is reported. Under cross-validation, every row is a dev row too.
        lengths: The tokens of each training row.
        results: The probes' scores and answers, for the tasks that have rows to score.
    """

    def __init__(self, model: MultiTaskModel, plan: Plan, given: Given) -> None:
        self._model, self._plan, self._given = model, plan, given
        self.by_task: dict[str, Probe] = {}
        self.results: dict[str, DevResult] = {}
        self._prepare_data()
        self._fit(plan.probed)
        for name in [name for name in self.results if self.scored[name].task.takes_pairs]:
            if len(self.scored[name]) <= _FEW_PAIRS and self.skill(name) < SOLVED:
                self._try_siamese(name)
        for name, result in self.results.items():
            if len(self.data.tasks[name]) > len(self.scored[name]):
                plan.note(f"{name}: each class has few rows, so its name is learnt as one more.")
            metric, value = next(iter(result.scores.items()))
            plan.note(f"{name}: the probe, a linear head on the frozen encoder, has {metric} {value:.3f}.")

    @property
    def cover_every_task(self) -> bool:
        return self.by_task.keys() == self.data.tasks.keys()

    def skill(self, name: str) -> float:
        return skill(self.scored[name], self.results[name]) if name in self.results else 0.0

    def fits(self, fold: int | None = None) -> dict[str, LinearFit]:
        return {name: probe.fit if fold is None else probe.fold_fits[fold] for name, probe in self.by_task.items()}

    def folds(self, name: str) -> list[Fold]:
        """A class's name is in no fold, and so is always learnt."""
        if name not in self._plan.folds:
            return []
        fold_of = np.full(len(self.data.tasks[name]), -1)
        fold_of[: len(self.scored[name])] = self._plan.folds[name]
        return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(FOLDS)]

    def _prepare_data(self) -> None:
        splits = dict(self._plan.splits)
        for name in self._plan.folds:
            if names := label_names(self._model.tasks[name], splits[name].train):
                splits[name] = Splits(Split() + splits[name].train + names)
        self.data = RunData(self._model, splits)
        self.scored: dict[str, TaskData] = dict(self.data.tasks)
        for name, folds in self._plan.folds.items():
            own = self.scored[name] = copy.copy(self.data.tasks[name])
            own.train = own.dev = own.train[: len(folds)]
            own.encoded_train = own.encoded_dev = own.encoded_train[: len(folds)]
        groups = rows_by_group({name: data.encoded_train for name, data in self.data.tasks.items()})
        self.lengths = [length_of(row) for rows in groups for row in rows]

    def _fit(self, names: Sequence[str]) -> None:
        given, tasks = self._given, {name: self.data.tasks[name] for name in names}
        is_short = given.budget.minutes or (given.budget.max_steps or math.inf) * given.batch_size < len(self.lengths)
        needs_all = given.frozen or self._plan.folds
        max_tokens = _MAX_TOKENS_BEFORE_A_SHORT_RUN if is_short else math.inf if needs_all else _MAX_TOKENS
        for name, features in read_features(self._model, tasks, max_tokens, self._announce_time).items():
            probe = fit_probe(tasks[name].task, features, self._model.encoder.width, self.folds(name))
            self.by_task[name] = probe
            if probe.outputs is not None:
                self.results[name] = score_outputs(self.scored[name], probe.outputs)

    def _try_siamese(self, name: str) -> None:
        """A few pairs cannot teach an encoder to compare texts, which a sentence encoder's vectors may do already."""
        if (siamese := as_siamese(self._model.tasks[name], self._model.encoder)) is None:
            return
        joint, joint_skill, joint_probe = self._model.tasks[name], self.skill(name), self.by_task[name]
        joint_result = self.results[name]
        self._replace_task(name, siamese)
        self._fit([name])
        if self.skill(name) >= max(_SIAMESE_SKILL, joint_skill):
            self._plan.note(f"{name}: the head is siamese, because that does better on so few pairs.")
        else:
            self._replace_task(name, joint)
            self.by_task[name], self.results[name] = joint_probe, joint_result

    def _replace_task(self, name: str, task: Task) -> None:
        own_layers = self._model.own_layers[name]
        self._model.replace_task(name, task, seed=self._given.checked.seed)
        self._model.give_own_layers(name, own_layers)
        self._prepare_data()

    def _announce_time(self, seconds_a_token: float, tokens: int) -> None:
        given, message = self._given, f"The probe will take {about(seconds_a_token * tokens)}"
        if not (given.frozen or given.budget.minutes or given.budget.max_steps):
            epochs = given.budget.epochs or epochs_for(len(self.lengths), given.batch_size)
            passes = _FORWARD_PASSES_IN_A_STEP * epochs * (FOLDS if self._plan.folds else 1)
            message += f", and fine-tuning {about(seconds_a_token * sum(self.lengths) * passes)}"
        if distributed.is_main() and not self.by_task:
            logger.info(f"{message}.")
