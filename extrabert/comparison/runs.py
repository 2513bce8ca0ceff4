"""Does training the tasks together help? Train them both ways, several times."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from extrabert import distributed
from extrabert.auto.encoder_choice import default_encoder
from extrabert.auto.fitting import fit
from extrabert.auto.growing import OwnLayers, layers_by_task
from extrabert.auto.plan import MIN_STEPS, Plan, TaskChoice
from extrabert.auto.recipe import Given, epochs_for
from extrabert.comparison.record import PAGE_FILE, Record, identify, plan_version
from extrabert.comparison.results import ALONE, Comparison, Trial, headlines_without_each_part
from extrabert.data import Splits
from extrabert.data.learnt_rows import LearntRows
from extrabert.errors import quote_list, quoted, require, require_count
from extrabert.gradients import Step, Strategy, Sum
from extrabert.inference.examples import Data
from extrabert.log import logger, showing_progress
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.model import MIN_ROWS_FOR_BATCH_NORM
from extrabert.storage.folders import reserved
from extrabert.training.checkpoints import Checkpoints
from extrabert.training.dev_rows import RunRows
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData


class _FullSteps(Strategy):
    """For a task alone. With a short step at each epoch's end, it would get fewer examples than it had together."""

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        return [{name: batch_size} for name, size in sizes.items() for _ in range(0, size, batch_size)]


def _steps_alone(drawn: Mapping[str, int], name: str, batch_size: int) -> tuple[int, int]:
    """The number of steps and the batch size. With full batches a small task would get too few steps to learn."""
    least_steps = min(MIN_STEPS, math.ceil(sum(drawn.values()) / batch_size))
    size = min(batch_size, max(MIN_ROWS_FOR_BATCH_NORM, drawn[name] // least_steps))
    return max(1, math.ceil(drawn[name] / size)), size


def _with_dev_sets(plan: Plan, learnt_rows: LearntRows, seed: int) -> tuple[Plan, dict[str, Splits]]:
    """Also each task's splits for training alone, with just the dev rows that are scored beside the other tasks."""
    plan = plan.with_dev_sets(learnt_rows, {}, seed)
    rows = RunRows(plan.splits, plan.tasks, learnt_rows, {})
    scored = {name: replace(part, dev=rows.unlearnt_dev(name)[0]) for name, part in plan.splits.items()}
    require(any(part.dev for part in scored.values()), "No task has examples to spare for dev. Give some.")
    return plan, scored


def compare(
    data: Mapping[str, Data],
    encoder: str | Path | BertEncoder | None = None,
    epochs: int | None = None,
    *,
    strategies: Mapping[str, Strategy] | None = None,
    seeds: int = 3,
    tasks: Mapping[str, TaskChoice] | None = None,
    dev: Mapping[str, Data] | None = None,
    max_steps: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    precision: str = "auto",
    own_layers: OwnLayers = None,
    probe: bool = True,
    max_length: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train all tasks together under each strategy, and each task alone, and say which differences are real.

    A task alone gets as many of its examples as it got together under the first strategy. Every run has the same dev
    sets, and is `train`'s recipe, scored on its last weights. The other arguments are those of `train`.

    Args:
        strategies: By the names that the results give them. The default is `{"together": Sum()}`. A resumed
            comparison may add more at the end.
        seeds: How many times each run is repeated. A resumed comparison may raise it.
        out: A folder for `comparison.html`, and for what `resume` carries on from.

    >>> comparison = eb.compare({"sentiment": reviews, "paraphrase": questions}, encoder, max_steps=5, seeds=2)
    >>> [(result.task, result.way) for result in comparison.overall()]
    [('overall', 'alone'), ('overall', 'together')]
    """
    strategies = {"together": Sum()} if strategies is None else strategies
    require(
        isinstance(strategies, Mapping) and strategies and all(isinstance(s, Strategy) for s in strategies.values()),
        f"strategies must name each one, as in {{'sum': eb.Sum()}}, not {quoted(strategies)}.",
    )
    require(ALONE not in strategies, f"{ALONE!r} names the runs of single tasks. Give the strategy another name.")
    require_count("seeds", seeds, least=2)
    require(out is not None or not resume, "resume=True needs the comparison's folder. Give it as out=.")
    selecting = [name for name in ("keep_best", "patience") if settings.pop(name, None) is not None]
    require(not selecting, f"Choosing weights on dev would flatter the scores. Leave out {quote_list(selecting)}.")
    checked = Settings.of(settings)
    require(not isinstance(encoder, MultiTaskModel), "Every run starts afresh. Give an encoder, not a trained model.")
    folder = None if out is None else Path(out).expanduser()
    plan = Plan.of(data, tasks or {}, {} if dev is None else dev, version=plan_version(folder, resume=resume))
    require(len(plan.tasks) > 1, "A comparison needs at least two tasks. Give another.")
    chosen_layers = layers_by_task(own_layers, plan)
    encoder = default_encoder(plan) if encoder is None else encoder
    # Already here, so that a refusal does not wait for the encoder's download.
    fresh = _with_dev_sets(plan, LearntRows(), checked.seed)
    for strategy in strategies.values():
        strategy.require_tasks(list(plan.tasks))
        strategy.plan({name: len(part.train) for name, part in plan.given.items()}, checked.batch_size, 0, 1)

    if not isinstance(encoder, BertEncoder):
        encoder = BertEncoder.from_pretrained(encoder, device=device, precision=precision, max_length=max_length)
    require(not encoder.frozen, "Tasks share nothing that learns under a frozen encoder. Compare with it unfrozen.")
    is_fresh = encoder.learnt_rows == LearntRows()
    plan, scored = fresh if is_fresh else _with_dev_sets(plan, encoder.learnt_rows, checked.seed)
    plan = plan.with_task_defaults(encoder, max_length, probe=probe, frozen=False)
    with showing_progress(progress):
        for note in plan.notes if distributed.is_main() else ():
            logger.info(note)
        if epochs is max_steps is None:
            rows = plan.count_rows(encoder.tokenizer)
            epochs = (
                epochs_for(rows, checked.batch_size) if plan.probed else plan.choose_epochs(checked.batch_size, rows)
            )
    budget = Budget(epochs, max_steps)
    for name, task in plan.tasks.items():
        # Bad examples must be refused before `overwrite` erases anything.
        TaskData(name, task, plan.splits[name], encoder.tokenizer)
    distributed.initialize(encoder.device)

    def log(*lines: str) -> None:
        for line in lines if distributed.is_main() else ():
            logger.info(line)

    def trial(way: str, names: Sequence[str], seed: int, strategy: Strategy, budget: Budget, size: int) -> Trial:
        if done := [t for t in record.trials if (t.way, list(t.drawn), t.seed) == (way, list(names), seed)]:
            return done[0]
        log(f"Seed {seed}, {way}: {quote_list(names)}.")
        model = MultiTaskModel(copy.deepcopy(encoder), {name: plan.tasks[name] for name in names}, seed=seed)
        for name, count in chosen_layers.items() if way != ALONE else ():
            model.give_own_layers(name, count)
        own: dict[str, Any] = settings | {"seed": seed, "batch_size": size}
        own |= {"keep_best": None, "evaluate_every": sys.maxsize}
        splits = {name: (plan.splits if len(names) > 1 else scored)[name] for name in names}
        probed = [name for name in plan.probed if name in names]
        own_plan = replace(
            plan, tasks={name: plan.tasks[name] for name in names}, splits=splits, probed=probed, notes=[]
        )
        checkpoints = Checkpoints(run_folder) if (run_folder := record.run_folder()) else None
        given = Given(budget, strategy, own, callbacks=(), progress=progress, frozen=False)
        report = fit(model, own_plan, given, checkpoints, resume=out is not None).report
        answered = {name: part.answers for name, part in report.tasks.items() if part.answers}
        scores = {name: headlines_without_each_part(model.tasks[name], answers) for name, answers in answered.items()}
        return record.add(Trial(way, seed, report.seconds, {n: t.drawn for n, t in report.tasks.items()}, scores))

    with reserved(folder), showing_progress(progress):
        identity = identify(plan, encoder, strategies, checked, budget) | {"own_layers": chosen_layers}
        record = Record(folder, identity, overwrite=overwrite, resume=resume)
        trials = []
        for seed in range(checked.seed, checked.seed + seeds):
            together = [trial(w, list(plan.tasks), seed, s, budget, checked.batch_size) for w, s in strategies.items()]
            trials += together
            for name in together[0].scores:
                steps, size = _steps_alone(together[0].drawn, name, checked.batch_size)
                trials.append(trial(ALONE, [name], seed, _FullSteps(), Budget(max_steps=steps), size))
        comparison = Comparison(trials)
        if folder:
            comparison.save_html(folder / PAGE_FILE)
    return comparison
