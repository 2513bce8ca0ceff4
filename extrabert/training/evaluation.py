"""Evaluation during a run: dev scores, the best weights so far, and each task's part of the report."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extrabert import distributed
from extrabert.data.example import chunked
from extrabert.errors import require, require_choice
from extrabert.inference.predictor import Finish
from extrabert.model.hardware import weights_on_host
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.intervals import margins
from extrabert.reporting.report import Evaluation, TaskReport
from extrabert.tasks import Encoded, Task
from extrabert.tasks.findings import Answer, Concern, Finding
from extrabert.tasks.rows import Row, rows_by_group
from extrabert.tasks.task import outputs_by_example, with_confidence
from extrabert.training.feature_cache import with_cached_vectors
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData

_EXAMPLES_BETWEEN_PAUSES = 512


@dataclass(frozen=True)
class DevResult:
    task: Task
    """Calibrated on the dev examples. The answers already use that calibration."""
    answers: list[Answer]
    scores: dict[str, float]
    outputs: torch.Tensor | None
    """The head's raw outputs, for a task that calibrates."""


class DevSets:
    """The dev examples of all tasks that have any. A text is encoded once for all the tasks that score it."""

    def __init__(self, model: MultiTaskModel, tasks: Mapping[str, TaskData]) -> None:
        self._model, self._tasks = model, {name: data for name, data in tasks.items() if data.dev}
        self._groups = rows_by_group({name: data.encoded_dev for name, data in self._tasks.items()})
        self._to_read: Sequence[Sequence[Row]] = self._groups

    def cache_features(self) -> None:
        self._to_read = [with_cached_vectors(self._model, rows, np.arange(len(rows))) for rows in self._groups]

    def evaluate(self, pause: Callable[[], None] = lambda: None) -> dict[str, DevResult]:
        def finish(task: Task, outputs: Tensor, items: Sequence[Encoded]) -> list[Any]:
            return outputs_by_example(outputs, items) if task.calibrates else with_confidence(task, outputs, items)

        return {name: _scored(self._tasks[name], own) for name, own in self._gather(finish, pause).items()}

    def outputs(self) -> dict[str, list[NDArray[Any]]]:
        """The heads' outputs for each example."""
        return self._gather(lambda task, outputs, items: outputs_by_example(outputs, items), lambda: None)

    def _gather(self, finish: Finish, pause: Callable[[], None]) -> dict[str, list[Any]]:
        """Each process answers its share, and all gather every answer, so that each example counts once."""
        rank, count, by_task = distributed.rank(), distributed.world_size(), dict[str, list[Any]]()
        for rows, to_read in zip(self._groups, self._to_read, strict=True):
            results: list[dict[str, Any]] = []
            for chunk in chunked(to_read, _EXAMPLES_BETWEEN_PAUSES * count):
                shares = distributed.all_gather(self._model.map_outputs(chunk[rank::count], finish))
                results += [shares[at % count][at // count] for at in range(len(chunk))]
                pause()
            by_task |= rows.by_example(results)
        return {name: by_task[name] for name in self._tasks}


def score_outputs(data: TaskData, outputs: Tensor) -> DevResult:
    """For a task whose head gives one row of outputs for each dev example."""
    if data.task.calibrates:
        return _scored(data, list(outputs[:, None].numpy()))
    return _scored(data, with_confidence(data.task, outputs, data.encoded_dev))


def _scored(data: TaskData, results: list[Any]) -> DevResult:
    """`results` are answers or, for a task that calibrates, its head's outputs."""
    task, labels = data.task, [example.label for example in data.dev]
    outputs = torch.from_numpy(np.concatenate(results)) if task.calibrates else None
    if outputs is not None:
        task = task.calibrate(outputs, labels)
        sizes = [sum(map(len, chunk)) for chunk in chunked(results, _EXAMPLES_BETWEEN_PAUSES)]
        chunks = zip(outputs.split(sizes), chunked(data.encoded_dev, _EXAMPLES_BETWEEN_PAUSES), strict=True)
        results = [answer for part, items in chunks for answer in with_confidence(task, part, items)]
    return DevResult(task, results, task.score([answer for answer, _ in results], labels), outputs)


class BestWeights:
    """Judges evaluations by `settings.keep_best`: "overall", a task's name, or "task.metric"."""

    def __init__(self, model: MultiTaskModel, tasks: Mapping[str, TaskData], settings: Settings) -> None:
        self._model, self._settings = model, settings
        self.weights: dict[str, Tensor] = {}
        scored = {name: data for name, data in tasks.items() if data.dev}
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
        return max(reversed(history), key=self.merit) if self._settings.keep_best else history[-1]

    def out_of_patience(self, history: list[Evaluation]) -> bool:
        since_gain = len(history) - 1 - history.index(max(history, key=self.merit))
        return self._settings.patience is not None and since_gain >= self._settings.patience

    def remember(self) -> None:
        if self._settings.keep_best:
            self.weights = weights_on_host(self._model)

    def merit(self, evaluation: Evaluation) -> float:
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


def task_report(data: TaskData, result: DevResult | None) -> TaskReport:
    task = result.task if result else data.task
    baseline = None
    answers = [(a, e.label) for (a, _), e in zip(result.answers, data.dev, strict=True)] if result else []
    findings: list[Finding] = []
    if result:
        findings = task.findings(data.train, data.dev, result.answers)
        if result.outputs is not None:
            findings += task.calibration_findings(result.outputs, [example.label for example in data.dev])
        if (trivial := task.baseline_answers(data.train, data.dev)) is not None:
            baseline = task.score(trivial, [example.label for example in data.dev])
            if task.headline(result.scores) <= task.headline(baseline):
                findings.insert(0, Concern("No better on dev than the baseline, which needs no model."))
    for count, reason in [
        (data.dev_in_training, "they are also in the training data"),
        (data.dev_learnt_earlier, "an earlier training may have learnt them"),
    ]:
        if count:
            findings.insert(0, Concern(f"{count:,} dev examples were not scored, because {reason}."))
    if not data.drawn:
        findings.insert(0, Concern("Not trained: no step took its examples. Give the run a larger budget."))
    return TaskReport(
        description=task.describe(),
        examples=len(data),
        dev_examples=len(data.dev),
        drawn=data.drawn,
        never_seen=max(0, len(data) - data.drawn),
        cut=data.cut,
        dev_in_training=data.dev_in_training,
        dev_learnt_earlier=data.dev_learnt_earlier,
        baseline=baseline,
        findings=findings,
        margins=margins(task, answers),
        answers=answers,
    )
