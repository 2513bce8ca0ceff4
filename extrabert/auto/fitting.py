"""The run that `eb.train` makes: a probe, then fine-tuning where that pays, and never a worse model than the probe."""

import copy
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from extrabert import distributed
from extrabert.auto.folds import FOLDS
from extrabert.auto.plan import Plan
from extrabert.auto.probing.heads import set_head
from extrabert.auto.probing.linear_fit import LinearFit
from extrabert.auto.probing.probes import Probes
from extrabert.auto.recipe import HEAD_SHARE, SOLVED, STRONG, Evidence, Given, Recipe, choose_recipe, with_own_layers
from extrabert.data import Splits
from extrabert.gradients import Strategy, Sum
from extrabert.gradients.own_steps import OwnSteps
from extrabert.log import logger
from extrabert.model.modes import without_dropout
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Evaluation, Report
from extrabert.tasks import Retrieval
from extrabert.training.checkpoints import Checkpoints, identify
from extrabert.training.evaluation import BestWeights, DevResult, DevSets, score_outputs, task_report
from extrabert.training.feature_cache import layer_cache_fits
from extrabert.training.micro_batches import default_tokens_per_pass
from extrabert.training.run_data import RunData
from extrabert.training.schedule import Budget
from extrabert.training.task_data import TaskData
from extrabert.training.trainer import MultiTaskTrainer, temporarily_frozen

Results = Mapping[str, DevResult]


def fit(
    model: MultiTaskModel, plan: Plan, given: Given, checkpoints: Checkpoints | None, resume: bool
) -> MultiTaskModel:
    """Returns `model` or a copy of it, trained. All that comes before the last fine-tuning is repeated on resuming."""
    started = time.monotonic()
    distributed.initialize(model.encoder.device)
    fitting = _Fitting(model, plan, given, checkpoints, resume)
    trained = fitting.run()
    report = trained.report
    report.seconds += time.monotonic() - started - fitting.seconds_in_the_report
    for name, result in fitting.probes.results.items():
        report.tasks[name] = replace(report.tasks[name], probe=result.scores)
    return trained


def out_of_fold(model: MultiTaskModel, plan: Plan, given: Given) -> Results:
    """Each row's answer from a model that has not learnt it: the probe's or, where that is weak, a fine-tuned one's."""
    fitting = _Fitting(model, plan, given, None, resume=False)
    probes = fitting.probes
    if all(probes.skill(name) >= STRONG for name in probes.results):
        return probes.results
    tuned = fitting.cross_validate(fitting.recipe())
    return {
        name: max(own, tuned[name], key=lambda r: r.task.headline(r.scores)) for name, own in probes.results.items()
    }


class _Fitting:
    """Each fine-tuning that may be discarded works on a copy of `model`."""

    def __init__(
        self, model: MultiTaskModel, plan: Plan, given: Given, checkpoints: Checkpoints | None, resume: bool
    ) -> None:
        self.model, self.plan, self.given = model, plan, given
        self.checkpoints, self.resume = checkpoints, resume
        self.seconds_in_the_report = 0.0
        self.searches = [name for name, task in plan.tasks.items() if isinstance(task, Retrieval)]
        self.probes = Probes(model, plan, given)
        self.data = self.probes.data
        for name, data in self.data.tasks.items():
            limit = data.task.length_limit(model.encoder.tokenizer)
            count = sum(len(item.sequences) > 1 for item in data.encoded_train)
            if count and limit > model.encoder.tokenizer.max_length:
                plan.note(f"{name}: {count:,} long texts are read in windows, up to {limit:,} tokens of each.")

    def run(self) -> MultiTaskModel:
        probes, given = self.probes, self.given
        if probes.cover_every_task and given.leaves_training_open:
            if given.frozen:
                return self._keep_probe("the encoder is frozen")
            if all(probes.skill(name) >= SOLVED for name in self.data.tasks):
                return self._keep_probe("it leaves almost no error to remove")
        recipe = self.recipe()

        if self.plan.folds:
            results = self.cross_validate(recipe)
            if self._probe_is_better_than(self._evaluation(results, 0)):
                return self._keep_probe("fine-tuning scored lower in cross-validation")
            report = self._fine_tune(self.model, self.data, probes.fits(), recipe, is_last=True)
            return self._conclude(report, results, report.steps)

        wants_the_best = given.checked.keep_best is not None
        may_go_back = probes.cover_every_task and bool(probes.results) and wants_the_best
        tuned = copy.deepcopy(self.model) if may_go_back else self.model
        report = self._fine_tune(tuned, self.data, probes.fits(), recipe, is_last=True)
        if may_go_back and report.best and self._probe_is_better_than(report.best):
            return self._keep_probe("fine-tuning scored lower on dev", report)
        return tuned

    def recipe(self) -> Recipe:
        given, encoder, plan, lengths = self.given, self.model.encoder, self.plan, self.probes.lengths
        searches = self.searches
        if given.budget == Budget() and (plan.is_plain or len(self.probes.by_task) + len(searches) < len(plan.tasks)):
            rows = plan.count_rows(encoder.tokenizer, share_rows=(given.strategy or Sum()).can_share_rows)
            given = replace(given, budget=Budget(plan.choose_epochs(given.batch_size, rows)))
        recipe, cache_fits = Recipe(given.budget, given.settings), layer_cache_fits(encoder, sum(lengths))
        if not plan.is_plain:
            skills = {name: self.probes.skill(name) for name in self.probes.by_task}
            if len(skills) + len(searches) == len(plan.tasks):
                # A sentence encoder can search from the start, as it can tell topics apart with a probe.
                skills |= dict.fromkeys(searches, STRONG if encoder.trained_pooling else 0.0)
            has_pairs = any(data.task.takes_pairs for data in self.data.tasks.values())
            evidence = Evidence(skills, has_pairs, has_search=bool(searches))
            recipe = choose_recipe(encoder, given, evidence, len(lengths), cache_fits, plan.note)
        if given.keeps_encoder and not given.frozen:
            recipe = with_own_layers(recipe, encoder, given, cache_fits, plan.note)
        # A row is never split among micro-batches, and one of many windows can need more memory than a whole one may.
        is_too_long = max(lengths) > max(2 * encoder.tokenizer.max_length, default_tokens_per_pass(encoder, 512))
        if (
            is_too_long
            and not (given.frozen or encoder.is_adapted)
            and "activation_checkpointing" not in recipe.settings
        ):
            plan.note("Some texts are so long that their activations are computed again, to save memory.")
            recipe = replace(recipe, settings={**recipe.settings, "activation_checkpointing": True})
        return recipe

    def _fine_tune(
        self, model: MultiTaskModel, data: RunData, fits: Mapping[str, LinearFit], recipe: Recipe, *, is_last: bool
    ) -> Report:
        """Only the last run has checkpoints and callbacks."""
        given, started = self.given, time.monotonic()
        for name, own in fits.items():
            set_head(model, name, own if given.frozen else own.softened(HEAD_SHARE))
        for name, count in recipe.own_layers.items():
            model.give_own_layers(name, count)
        callbacks, progress = (given.callbacks, given.progress) if is_last else ((), False)
        checkpoints, resume = (self.checkpoints, self.resume) if is_last else (None, False)
        trainer = MultiTaskTrainer(model, self._strategy(), callbacks=callbacks, progress=progress, **recipe.settings)
        trainer.share_rows &= self.plan.is_current
        with (
            temporarily_frozen([model.encoder, model.branches] if given.frozen else []),
            temporarily_frozen([model.encoder] if given.keeps_encoder else []),
            nullcontext() if recipe.dropout else without_dropout(model.encoder),
            nullcontext() if recipe.dropout else without_dropout(model.branches),
        ):
            report = trainer.run(data, recipe.budget, checkpoints, resume, cached_layers=recipe.cached_layers)
        self.seconds_in_the_report = time.monotonic() - started if is_last else 0.0
        return report

    def _strategy(self) -> Strategy | None:
        is_open = self.given.strategy in (None, Sum()) and not self.plan.is_plain
        return OwnSteps(self.searches) if is_open and self.searches else self.given.strategy

    def cross_validate(self, recipe: Recipe) -> Results:
        """Score each row with a model that was probed and fine-tuned without its fold."""
        probes, tasks = self.probes, self.data.tasks
        outputs = {name: torch.empty(len(data), data.task.outputs) for name, data in probes.scored.items()}
        for fold in range(FOLDS):
            if distributed.is_main():
                logger.info(f"Cross-validation: fold {fold + 1} of {FOLDS}.")
            model, parts = copy.deepcopy(self.model), {name: probes.folds(name)[fold] for name in tasks}
            model.tasks |= {name: data.task for name, data in tasks.items()}
            kept, held = ({n: [tasks[n].train[at] for at in parts[n][side]] for n in tasks} for side in (0, 1))
            training = RunData(model, {name: Splits(kept[name]) for name in tasks})
            self._fine_tune(model, training, probes.fits(fold), recipe, is_last=False)
            scoring = {n: TaskData(n, tasks[n].task, Splits(kept[n], held[n]), model.encoder.tokenizer) for n in tasks}
            for name, rows in DevSets(model, scoring).outputs().items():
                outputs[name][parts[name][1]] = torch.from_numpy(np.concatenate(rows))
        return {name: score_outputs(probes.scored[name], own) for name, own in outputs.items()}

    def _evaluation(self, results: Results, step: int) -> Evaluation:
        return Evaluation(step, 0.0, self.model.summarise({name: result.scores for name, result in results.items()}))

    def _probe_is_better_than(self, other: Evaluation) -> bool:
        judge = BestWeights(self.model, self.probes.scored, self.given.checked)
        return judge.merit(self._evaluation(self.probes.results, 0)) > judge.merit(other)

    def _keep_probe(self, reason: str, discarded: Report | None = None) -> MultiTaskModel:
        model, report = self.model, discarded or Report()
        self.plan.note(f"Keeping the probe, because {reason}.")
        for name, probe in self.probes.by_task.items():
            set_head(model, name, probe.fit)
            self.data.tasks[name].drawn = max(self.data.tasks[name].drawn, probe.rows)
        # After fine-tuning the rows count as the encoder's, so that later dev rows do not depend on which one won.
        with temporarily_frozen(
            [model.encoder] if self.given.frozen or self.given.keeps_encoder or not discarded else []
        ):
            self.data.mark_as_trained(model)
            self._conclude(report, self.probes.results, 0)
            if not discarded:
                self._record_a_run_of_no_steps(report)
        return model

    def _record_a_run_of_no_steps(self, report: Report) -> None:
        """What the training loop does for any other."""
        encoder, settings = self.model.encoder, self.given.checked
        if self.checkpoints:
            identity = identify(self.model, Sum(), settings, Budget(), self.data.tasks, {})
            self.checkpoints.progress(identity, resume=self.resume)
            self.checkpoints.save(identity)
        distributed.reset_write_counter()
        report.device, report.settings = encoder.describe_device(), {"encoder": encoder.name, "seed": settings.seed}
        if distributed.is_main():
            logger.info(report.device)
            for callback in self.given.callbacks:
                callback.on_start(report, 0)
                callback.on_end(report)

    def _conclude(self, report: Report, results: Results, step: int) -> MultiTaskModel:
        """Give the model these results' calibrations and scores, in place of any that the report has."""
        model, scored = self.model, self.probes.scored
        model.tasks |= {name: result.task for name, result in results.items()}
        for name, data in scored.items():
            data.drawn = self.data.tasks[name].drawn
        report.tasks = {name: task_report(data, results.get(name)) for name, data in scored.items()}
        report.folds, report.notes = FOLDS if self.plan.folds else None, []
        if results:
            report.best = self._evaluation(results, step)
            report.history = report.history or [report.best]
        self.data.record_result(model, report)
        return model
