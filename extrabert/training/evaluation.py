"""Evaluation during a run: dev scores, the best weights so far, and each task's part of the report."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extrabert import distributed
from extrabert.data.example import chunked
from extrabert.errors import require, require_choice
from extrabert.model.hardware import weights_on_host
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Evaluation, TaskReport
from extrabert.tasks import Task
from extrabert.tasks.findings import Answer, Concern, Finding
from extrabert.tasks.task import outputs_by_example, with_confidence
from extrabert.training.sampler import Sampler
from extrabert.training.settings import Settings

_EXAMPLES_BETWEEN_PAUSES = 512


@dataclass(frozen=True)
class DevResult:
    task: Task
    """Calibrated on the dev examples. The answers already use that calibration."""
    answers: list[Answer]
    scores: dict[str, float]
    outputs: torch.Tensor | None
    """The head's raw outputs, for a task that calibrates."""


def evaluate_dev(model: MultiTaskModel, name: str, sampler: Sampler, pause: Callable[[], None]) -> DevResult:
    """Each process answers its share, and all gather every answer, so that each example counts once."""
    task, labels = sampler.task, [example.label for example in sampler.dev]

    def finish(task: Task, outputs: torch.Tensor, items: Any) -> list[Any]:
        return outputs_by_example(outputs, items) if task.calibrates else with_confidence(task, outputs, items)

    rank, count, results = distributed.rank(), distributed.world_size(), list[Any]()
    for chunk in chunked(sampler.encoded_dev, _EXAMPLES_BETWEEN_PAUSES * count):
        shares = distributed.all_gather(model.map_outputs({name: chunk[rank::count]}, finish)[name])
        results += [shares[at % count][at // count] for at in range(len(chunk))]
        pause()
    outputs = torch.from_numpy(np.concatenate(results)) if task.calibrates else None
    if outputs is not None:
        task = task.calibrate(outputs, labels)
        sizes = [sum(map(len, chunk)) for chunk in chunked(results, _EXAMPLES_BETWEEN_PAUSES)]
        chunks = zip(outputs.split(sizes), chunked(sampler.encoded_dev, _EXAMPLES_BETWEEN_PAUSES), strict=True)
        results = [answer for part, items in chunks for answer in with_confidence(task, part, items)]
    return DevResult(task, results, task.score([answer for answer, _ in results], labels), outputs)


class BestWeights:
    """Judges evaluations by `settings.keep_best`: "overall", a task's name, or "task.metric"."""

    def __init__(self, model: MultiTaskModel, samplers: Mapping[str, Sampler], settings: Settings) -> None:
        self._model, self._settings = model, settings
        self.weights: dict[str, Tensor] = {}
        scored = {name: sampler for name, sampler in samplers.items() if sampler.dev}
        require(scored or settings.patience is None, "patience needs dev examples that are not trained on. Give some.")
        self._task = self._metric = None
        if (criterion := settings.keep_best or "overall") != "overall":
            self._task, _, self._metric = (criterion, "", "") if criterion in scored else str(criterion).rpartition(".")
            require_choice("keep_best", self._task or criterion, ["overall", *scored])
            if self._metric:
                task, dev = scored[self._task].task, scored[self._task].dev[:2]
                answers = model.predict_counting_cuts([self._task], dev)[0][self._task]
                require_choice("metric in keep_best", self._metric, task.score(answers, [e.label for e in dev]))
                task.is_error(self._metric)

    def choose(self, history: list[Evaluation]) -> Evaluation:
        """The evaluation to end on. A tie goes to the latest, which has trained longest."""
        return max(reversed(history), key=self._merit) if self._settings.keep_best else history[-1]

    def out_of_patience(self, history: list[Evaluation]) -> bool:
        since_gain = len(history) - 1 - history.index(max(history, key=self._merit))
        return self._settings.patience is not None and since_gain >= self._settings.patience

    def remember(self) -> None:
        if self._settings.keep_best:
            self.weights = weights_on_host(self._model)

    def _merit(self, evaluation: Evaluation) -> float:
        """A user's score can be NaN, as a correlation with constant answers is. That ranks last."""
        value = self._value(evaluation)
        return -math.inf if math.isnan(value) else value

    def _value(self, evaluation: Evaluation) -> float:
        if self._task is None:
            return evaluation.scores.overall
        task, scores = self._model.tasks[self._task], evaluation.scores[self._task]
        if not self._metric:
            return task.headline(scores)
        return -scores[self._metric] if task.is_error(self._metric) else scores[self._metric]


def task_report(sampler: Sampler, result: DevResult | None) -> TaskReport:
    task = result.task if result else sampler.task
    baseline = None
    findings: list[Finding] = []
    if result:
        findings = task.findings(sampler.train, sampler.dev, result.answers)
        if result.outputs is not None:
            findings += task.calibration_findings(result.outputs, [example.label for example in sampler.dev])
        if (trivial := task.baseline_answers(sampler.train, sampler.dev)) is not None:
            baseline = task.score(trivial, [example.label for example in sampler.dev])
            if task.headline(result.scores) <= task.headline(baseline):
                findings.insert(0, Concern("No better on dev than the baseline, which needs no model."))
    for count, reason in [
        (sampler.dev_in_training, "they are also in the training data"),
        (sampler.dev_learnt_earlier, "an earlier training may have learnt them"),
    ]:
        if count:
            findings.insert(0, Concern(f"{count:,} dev examples were not scored, because {reason}."))
    if not sampler.drawn:
        findings.insert(0, Concern("Not trained: no step took its examples. Give the run a larger budget."))
    return TaskReport(
        description=task.describe(),
        examples=len(sampler),
        dev_examples=len(sampler.dev),
        drawn=sampler.drawn,
        never_seen=max(0, len(sampler) - sampler.drawn),
        cut=sampler.cut,
        dev_in_training=sampler.dev_in_training,
        dev_learnt_earlier=sampler.dev_learnt_earlier,
        baseline=baseline,
        findings=findings,
        answers=[(a, e.label) for (a, _), e in zip(result.answers, sampler.dev, strict=True)] if result else [],
    )
