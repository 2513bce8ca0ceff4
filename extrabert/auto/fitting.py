"""The run that `eb.train` makes: a probe, then fine-tuning where that pays, and never a worse model than the probe."""

import copy
import math
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from extrabert import distributed
from extrabert.auto.folds import FOLDS
from extrabert.auto.linear_fit import LinearFit
from extrabert.auto.plan import Plan
from extrabert.auto.probe import Fold, Probe, can_probe, fit_probe, read_features, set_head
from extrabert.auto.recipe import HEAD_SHARE, SOLVED, Given, Recipe, choose_recipe, epochs_for, skill
from extrabert.auto.task_defaults import as_siamese, label_names
from extrabert.data import Split, Splits
from extrabert.gradients import Sum
from extrabert.log import about, logger
from extrabert.model.encoder import NEW_ENCODER
from extrabert.model.modes import without_dropout
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Evaluation, Report
from extrabert.tasks import Task
from extrabert.tasks.rows import length_of, rows_by_group
from extrabert.training.checkpoints import Checkpoints, identify
from extrabert.training.evaluation import BestWeights, DevResult, DevSets, score_outputs, task_report
from extrabert.training.feature_cache import layer_cache_fits
from extrabert.training.micro_batches import default_tokens_per_pass
from extrabert.training.run_data import RunData
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData
from extrabert.training.trainer import MultiTaskTrainer, temporarily_frozen

Results = dict[str, DevResult]

# How many training tokens of a task a probe reads before fine-tuning, and before one that the user keeps short.
_PROBE_TOKENS, _PROBE_TOKENS_BEFORE_A_SHORT_RUN = 1_000_000, 50_000
_FORWARD_PASSES_IN_A_STEP = 3
_FEW_PAIRS, _SIAMESE_SKILL = 1000, 0.5


class Fitting:
    """`model` is the untrained one. Each fine-tuning that may be discarded works on a copy of it."""

    def __init__(
        self, model: MultiTaskModel, plan: Plan, given: Given, checkpoints: Checkpoints | None, resume: bool
    ) -> None:
        self.model, self.plan, self.given = model, plan, given
        self.checkpoints, self.resume = checkpoints, resume
        self.started, self.seconds_in_the_report = time.monotonic(), 0.0
        self.frozen = given.frozen or model.encoder.frozen
        self.probes: dict[str, Probe] = {}
        self.probe_results: Results = {}
        self._prepare_data()

    def run(self) -> MultiTaskModel:
        distributed.initialize(self.model.encoder.device)
        self._note_windows()
        self._probe()
        if (reason := self._reason_to_stop_at_the_probe()) is not None:
            self.plan.note(f"Keeping the probe, because {reason}.")
            return self._keep_probe(Report())
        recipe = self._recipe()
        if self.plan.folds:
            return self._fine_tune_after_cross_validation(recipe)

        may_go_back = self.probes.keys() == self.data.tasks.keys() and bool(self.probe_results)
        may_go_back = may_go_back and self.given.settings.get("keep_best", True) is not None
        tuned = copy.deepcopy(self.model) if may_go_back else self.model
        report = self._fine_tune(tuned, self.data, self._fits(), recipe, is_result=True)
        if may_go_back and report.best and self._probe_is_better_than(report.best):
            self.plan.note("Keeping the probe, because fine-tuning scored lower on dev.")
            return self._keep_probe(report)
        return self._with_the_probes_part(tuned)

    def _prepare_data(self) -> None:
        """`scored` is each task's data as it is reported. Under cross-validation, every row is a dev row too."""
        splits = dict(self.plan.splits)
        for name in self.plan.folds:
            if names := label_names(self.model.tasks[name], splits[name].train):
                splits[name] = Splits(Split() + splits[name].train + names)
        self.data = RunData(self.model, splits)
        self.scored: dict[str, TaskData] = dict(self.data.tasks)
        for name, folds in self.plan.folds.items():
            own = self.scored[name] = copy.copy(self.data.tasks[name])
            own.train = own.dev = own.train[: len(folds)]
            own.encoded_train = own.encoded_dev = own.encoded_train[: len(folds)]
        groups = rows_by_group({name: data.encoded_train for name, data in self.data.tasks.items()})
        self.lengths = [length_of(row) for rows in groups for row in rows]

    def _note_windows(self) -> None:
        for name, data in self.data.tasks.items():
            if data.task.max_windows and (count := sum(len(item.sequences) > 1 for item in data.encoded_train)):
                limit = data.task.length_limit(self.model.encoder.tokenizer)
                self.plan.note(f"{name}: {count:,} long texts are read in windows, up to {limit:,} tokens of each.")

    def _probe(self) -> None:
        plan, tasks = self.plan, self.data.tasks
        if not plan.uses_recipe or self.model.encoder.name == NEW_ENCODER:
            return
        self._fit_probes([name for name in tasks if name not in plan.old_tasks and can_probe(tasks[name].task)])
        for name in [name for name in self.probe_results if tasks[name].task.takes_pairs]:
            if len(tasks[name]) <= _FEW_PAIRS and self._skill(name) < SOLVED:
                self._try_siamese(name)
        for name, result in self.probe_results.items():
            metric, value = next(iter(result.scores.items()))
            plan.note(f"{name}: the probe, a linear head on the frozen encoder, has {metric} {value:.3f}.")
            if len(self.data.tasks[name]) > len(self.scored[name]):
                plan.note(f"{name}: each class has few rows, so its name is learnt as one more.")

    def _fit_probes(self, names: list[str]) -> None:
        given, tasks = self.given, {name: self.data.tasks[name] for name in names}
        is_short = given.budget.minutes or (given.budget.max_steps or math.inf) * given.batch_size < len(self.lengths)
        max_tokens = _PROBE_TOKENS_BEFORE_A_SHORT_RUN if is_short else math.inf if self.frozen else _PROBE_TOKENS
        on_speed = self._announce_time if not self.probes else lambda seconds, tokens: None
        for name, features in read_features(self.model, tasks, max_tokens, on_speed).items():
            probe = self.probes[name] = fit_probe(
                tasks[name].task, features, self.model.encoder.width, self._folds(name)
            )
            if probe.outputs is not None:
                self.probe_results[name] = score_outputs(self.scored[name], probe.outputs)

    def _try_siamese(self, name: str) -> None:
        """A few pairs cannot teach an encoder to compare texts, which a sentence encoder's vectors may do already."""
        if (siamese := as_siamese(self.model.tasks[name], self.model.encoder)) is None:
            return
        joint, before = self.model.tasks[name], (self.probes[name], self.probe_results[name])
        joint_skill = self._skill(name)
        self._replace_task(name, siamese)
        self._fit_probes([name])
        if self._skill(name) >= max(_SIAMESE_SKILL, joint_skill):
            self.plan.note(
                f"{name}: the pairs are few, and their texts' own vectors tell much, so the head is siamese."
            )
        else:
            self._replace_task(name, joint)
            self.probes[name], self.probe_results[name] = before

    def _replace_task(self, name: str, task: Task) -> None:
        self.model.replace_task(name, task, seed=Settings.of(dict(self.given.settings)).seed)
        self._prepare_data()

    def _announce_time(self, seconds_a_token: float, tokens: int) -> None:
        message = f"The probe will take {about(seconds_a_token * tokens)}"
        budget = self.given.budget
        if not (self.frozen or budget.minutes or budget.max_steps):
            epochs = budget.epochs or epochs_for(len(self.lengths), self.given.batch_size)
            runs = FOLDS if self.plan.folds else 1
            seconds = seconds_a_token * sum(self.lengths) * _FORWARD_PASSES_IN_A_STEP * epochs * runs
            message += f", and fine-tuning at most {about(seconds)}"
        if distributed.is_main():
            logger.info(f"{message}.")

    def _folds(self, name: str) -> list[Fold]:
        """A class's name is in no fold, and so is always learnt."""
        if name not in self.plan.folds:
            return []
        fold_of = np.full(len(self.data.tasks[name]), -1)
        fold_of[: len(self.plan.folds[name])] = self.plan.folds[name]
        return [(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(FOLDS)]

    def _skill(self, name: str) -> float:
        return skill(self.scored[name], self.probe_results[name]) if name in self.probe_results else 0.0

    def _fits(self, fold: int | None = None) -> dict[str, LinearFit]:
        return {name: probe.fit if fold is None else probe.fold_fits[fold] for name, probe in self.probes.items()}

    def _reason_to_stop_at_the_probe(self) -> str | None:
        if not self.given.leaves_training_open or self.probes.keys() != self.data.tasks.keys():
            return None
        if self.frozen:
            return "the encoder is frozen"
        is_solved = all(self._skill(name) >= SOLVED for name in self.probes)
        return "it leaves almost no error to remove" if is_solved else None

    def _recipe(self) -> Recipe:
        given, encoder, tasks = self.given, self.model.encoder, self.data.tasks
        are_new = self.plan.uses_recipe and not self.plan.old_tasks and encoder.name != NEW_ENCODER
        if are_new and not self.frozen and all(name in self.probes for name in tasks):
            skills, fits = {name: self._skill(name) for name in tasks}, layer_cache_fits(encoder, sum(self.lengths))
            recipe = choose_recipe(encoder, given, skills, len(self.lengths), fits, self.plan.note)
        elif given.budget == Budget():
            share_rows = (given.strategy or Sum()).can_share_rows
            epochs = self.plan.choose_epochs(
                given.batch_size, self.plan.count_rows(encoder.tokenizer, share_rows=share_rows)
            )
            recipe = Recipe(Budget(epochs), given.settings)
        else:
            recipe = Recipe(given.budget, given.settings)
        # A row is never split among micro-batches, and one of many windows can need more memory than a whole one may.
        is_too_long = max(self.lengths) > max(encoder.tokenizer.max_length * 2, default_tokens_per_pass(encoder, 512))
        if is_too_long and not self.frozen and "activation_checkpointing" not in recipe.settings:
            self.plan.note("Some texts are so long that their activations are computed again, to save memory.")
            recipe = replace(recipe, settings={**recipe.settings, "activation_checkpointing": True})
        return recipe

    def _fine_tune(
        self, model: MultiTaskModel, data: RunData, fits: Mapping[str, LinearFit], recipe: Recipe, *, is_result: bool
    ) -> Report:
        """Only the run that gives the result has checkpoints and callbacks."""
        for name, fit in fits.items():
            set_head(model, name, fit if self.frozen else fit.softened(HEAD_SHARE))
        given = self.given
        callbacks, progress = (given.callbacks, given.progress) if is_result else ((), False)
        trainer = MultiTaskTrainer(model, given.strategy, callbacks=callbacks, progress=progress, **recipe.settings)
        trainer.share_rows &= self.plan.uses_recipe
        with (
            temporarily_frozen([model.encoder] if self.frozen else []),
            nullcontext() if recipe.dropout else without_dropout(model.encoder),
        ):
            checkpoints, resume = (self.checkpoints, self.resume) if is_result else (None, False)
            started = time.monotonic()
            report = trainer.run(data, recipe.budget, checkpoints, resume, cached_layers=recipe.cached_layers)
        self.seconds_in_the_report += (time.monotonic() - started) * is_result
        return report

    def _fine_tune_after_cross_validation(self, recipe: Recipe) -> MultiTaskModel:
        outputs = {
            name: torch.empty_like(probe.outputs) for name, probe in self.probes.items() if probe.outputs is not None
        }
        for fold in range(FOLDS):
            if distributed.is_main():
                logger.info(f"Cross-validation: fold {fold + 1} of {FOLDS}.")
            model, splits = copy.deepcopy(self.model), {}
            model.tasks |= {name: data.task for name, data in self.data.tasks.items()}
            for name, data in self.data.tasks.items():
                kept, held = ([data.train[at] for at in part] for part in self._folds(name)[fold])
                splits[name] = Splits(kept, held)
            held_out = {
                name: TaskData(name, model.tasks[name], splits[name], model.encoder.tokenizer) for name in splits
            }
            training = RunData(model, {name: Splits(part.train) for name, part in splits.items()})
            self._fine_tune(model, training, self._fits(fold), recipe, is_result=False)
            for name, rows in DevSets(model, held_out).outputs().items():
                outputs[name][self._folds(name)[fold][1]] = torch.from_numpy(np.concatenate(rows))

        results = {name: score_outputs(self.scored[name], own) for name, own in outputs.items()}
        if self._probe_is_better_than(self._evaluation(results, 0)):
            self.plan.note("Keeping the probe, because fine-tuning scored lower in cross-validation.")
            return self._keep_probe(Report())
        report = self._fine_tune(self.model, self.data, self._fits(), recipe, is_result=True)
        return self._conclude(report, results, report.steps)

    def _evaluation(self, results: Results, step: int) -> Evaluation:
        return Evaluation(step, 0.0, self.model.summarise({name: result.scores for name, result in results.items()}))

    def _probe_is_better_than(self, other: Evaluation) -> bool:
        judge = BestWeights(self.model, self.scored, Settings.of(dict(self.given.settings)))
        return judge.merit(self._evaluation(self.probe_results, 0)) > judge.merit(other)

    def _keep_probe(self, report: Report) -> MultiTaskModel:
        """`report` is that of a fine-tuning which is discarded, or else empty."""
        model = self.model
        for name, fit in self._fits().items():
            set_head(model, name, fit)
        # After fine-tuning the rows count as the encoder's, so that later dev rows do not depend on which one won.
        with temporarily_frozen([model.encoder] if self.frozen or not report.steps else []):
            if not report.steps:
                self._record_probe_run(report)
            self.data.mark_as_trained(model)
            for name, data in self.data.tasks.items():
                data.drawn = data.drawn or self.probes[name].rows
            return self._conclude(report, self.probe_results, 0)

    def _record_probe_run(self, report: Report) -> None:
        """What the loop does for a run of steps."""
        encoder, settings = self.model.encoder, Settings.of(dict(self.given.settings))
        if self.checkpoints:
            identity = identify(self.model, Sum(), settings, Budget(), self.data.tasks, {})
            self.checkpoints.progress(identity, resume=self.resume)
            self.checkpoints.save(identity)
        report.device, report.settings = encoder.describe_device(), {"encoder": encoder.name, "seed": settings.seed}
        if distributed.is_main():
            logger.info(report.device)

    def _conclude(self, report: Report, results: Results, step: int) -> MultiTaskModel:
        model = self.model
        model.tasks |= {name: result.task for name, result in results.items()}
        for name, data in self.scored.items():
            data.drawn = self.data.tasks[name].drawn
        report.tasks = {name: task_report(data, results.get(name)) for name, data in self.scored.items()}
        report.folds = FOLDS if self.plan.folds else None
        if results:
            report.best = self._evaluation(results, step)
            report.history = report.history or [report.best]
        report.notes = []
        self.data.record_result(model, report)
        return self._with_the_probes_part(model)

    def _with_the_probes_part(self, model: MultiTaskModel) -> MultiTaskModel:
        model.report.seconds += time.monotonic() - self.started - self.seconds_in_the_report
        for name, result in self.probe_results.items():
            model.report.tasks[name] = replace(model.report.tasks[name], probe=result.scores)
        return model
