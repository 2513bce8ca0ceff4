"""The results of `compare`, and which of their differences are more than noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from extrabert.errors import quote_list, require_choice
from extrabert.reporting import pages
from extrabert.reporting.intervals import Answers, scores_without_each_part
from extrabert.tasks import Task

ALONE = "alone"
_COLUMNS = ["Task", "Trained", "Score", "Spread", "Gain", "Noise", "Verdict"]
_LEGEND = (
    "A score is the task's term in the overall score: by default, accuracy for classes, F1 for entities, "
    "answers and several labels, and (1 + Pearson) / 2 for numbers, where 0.5 is chance. "
    "It is a mean over the seeds, and spread is its standard deviation. "
    "A gain is over training alone, unless its row says otherwise. "
    "Noise is half its 95% interval, from the seeds and from the dev set's size."
)


@dataclass(frozen=True)
class Trial:
    """One training run. For each task with dev examples, `scores` is what `scores_without_each_part` gave."""

    way: str
    seed: int
    seconds: float
    drawn: dict[str, int]
    scores: dict[str, list[float]]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Trial":
        drawn = {task: int(count) for task, count in stored["drawn"].items()}
        scores = {task: list(map(float, values)) for task, values in stored["scores"].items()}
        return cls(str(stored["way"]), int(stored["seed"]), float(stored["seconds"]), drawn, scores)


@dataclass(frozen=True)
class Result:
    """One task, or all, trained in one way. A `gain` is real if it is larger than `noise`."""

    task: str
    way: str
    score: float
    spread: float
    gain: float | None = None
    noise: float | None = None
    verdict: str = ""


def headlines_without_each_part(task: Task, answers: Answers) -> list[float]:
    return [float(task.headline(scores)) for scores in scores_without_each_part(task, answers)]


@dataclass(frozen=True)
class Comparison:
    """Print it for a table, or call `save_html`."""

    trials: list[Trial]

    @cached_property
    def results(self) -> list[Result]:
        """Each task in each way, against that task alone."""
        ways = list(self.seconds)
        return [row for task in self._tasks for row in self._judged(task, [task], ways)]

    def overall(self, against: str = ALONE) -> list[Result]:
        """The mean of the tasks' scores in each way, with its gain over training alone or over a named strategy."""
        require_choice("way of training", against, self.seconds)
        ways = [against, *(way for way in self.seconds if way not in (against, ALONE))]
        return self._judged("overall" if against == ALONE else f"overall, against {against}", self._tasks, ways)

    @cached_property
    def seconds(self) -> dict[str, float]:
        """The mean time to train every task, in each way."""
        seeds = len({trial.seed for trial in self.trials})
        ways = dict.fromkeys([ALONE, *(trial.way for trial in self.trials)])
        return {way: sum(trial.seconds for trial in self.trials if trial.way == way) / seeds for way in ways}

    def __str__(self) -> str:
        rows = [_COLUMNS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), self._summary(), _LEGEND])

    def save_html(self, path: str | Path) -> None:
        """Write one self-contained page with the table and its plots. It quotes no texts."""
        gains = [(r, r.gain, r.noise) for r in self._shown if r.gain is not None and r.noise is not None]
        scores = [(r, r.score, r.spread) for r in self.results + self.overall()]
        intervals = {
            name: [(f"{r.task}, {r.way}", middle - margin, middle + margin) for r, middle, margin in rows]
            for name, rows in [("gains", gains), ("scores", scores)]
        }
        seconds = [(way, time, time) for way, time in self.seconds.items()]
        texts = {"columns": _COLUMNS, "rows": self._rows(), "times": self._summary(), "legend": _LEGEND}
        pages.save(pages.render("comparison.html", seconds=seconds, **intervals, **texts), path)

    @property
    def _tasks(self) -> list[str]:
        return list(self.trials[0].scores)

    @cached_property
    def _shown(self) -> list[Result]:
        return self.results + self.overall() + self.overall(self.trials[0].way)[1:]

    def _judged(self, title: str, tasks: Sequence[str], ways: Sequence[str]) -> list[Result]:
        """The first way is the one that the others are set against."""
        results, first = list[Result](), [self._scores(task, ways[0]) for task in tasks]
        for way in ways:
            scores = [self._scores(task, way) for task in tasks]
            by_seed = _by_seed(scores)
            result = Result(title, way, float(by_seed.mean()), float(by_seed.std(ddof=1)))
            if results:
                gain, noise = result.score - results[0].score, _noise(scores, first)
                verdict = "within the noise" if abs(gain) <= noise else "better" if gain > 0 else "worse"
                result = replace(result, gain=gain, noise=noise, verdict=verdict)
            results.append(result)
        return results

    def _scores(self, task: str, way: str) -> np.ndarray:
        return np.array([trial.scores[task] for trial in self.trials if trial.way == way and task in trial.scores])

    def _rows(self) -> list[list[str]]:
        return [
            [r.task, r.way, f"{r.score:.3f}", f"{r.spread:.3f}"]
            + (["", "", ""] if r.gain is None else [f"{r.gain:+.3f}", f"{r.noise:.3f}", r.verdict])
            for r in self._shown
        ]

    def _summary(self) -> str:
        times = "Time for all tasks: " + ", ".join(f"{way} {time:,.0f} s" for way, time in self.seconds.items()) + "."
        worse = [r.task for r in self.results if r.verdict == "worse" and r.way == self.trials[0].way]
        cure = (
            f" To protect {quote_list(worse)}, train with own_layers={dict.fromkeys(worse, 2)}, or more: a task that "
            "owns all layers shares only the embeddings."
        )
        return times + cure * bool(worse)


def _by_seed(scores: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([task[:, 0] for task in scores], 0)


def _noise(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    """Welch's interval for a mean over tasks. Each one's jackknife adds a term to those of the two sets of seeds."""
    from scipy import stats

    terms = [(seeds.var(ddof=1) / len(seeds), len(seeds) - 1) for seeds in map(_by_seed, (first, second))]
    for ours, theirs in zip(first, second, strict=True):
        gains = (ours[:, 1:].mean(0) - theirs[:, 1:].mean(0)) / len(first)
        if not len(gains):
            return 1.0  # One dev example can show nothing.
        terms.append((gains.var() * (len(gains) - 1), len(gains) - 1))
    variance = sum(term for term, _ in terms)
    if variance < 1e-20:
        return 1e-9
    freedom = variance**2 / sum(term**2 / degrees for term, degrees in terms)
    return float(stats.t.ppf(0.975, freedom) * math.sqrt(variance))
