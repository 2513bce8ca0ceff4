"""The results of `compare`, and which of their differences are more than noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from extrabert.tasks import Task
from extrabert.training import page
from extrabert.training.charts import interval_chart

ALONE = "alone"
_PARTS = 10
_COLUMNS = ["Task", "Trained", "Score", "Spread", "Gain", "Noise", "Verdict"]
_LEGEND = (
    "A score is the task's term in the overall score, as a mean over the seeds, and spread is its standard deviation. "
    "Noise is half the 95% interval of the gain, from the seeds and from the dev set's size."
)


@dataclass(frozen=True)
class Trial:
    """One training run. For each task with dev examples, `scores` is what `scores_without_each_part` gave."""

    way: str
    seed: int
    seconds: float
    drawn: dict[str, int]
    scores: dict[str, list[float]]


@dataclass(frozen=True)
class Result:
    """One task, trained in one way. `gain` is over training it alone, and is real if it is larger than `noise`."""

    task: str
    way: str
    score: float
    spread: float
    gain: float | None = None
    noise: float | None = None
    verdict: str = ""


def scores_without_each_part(task: Task, answers: Sequence[tuple[Any, Any]]) -> list[float]:
    """The score of all the (answer, label) pairs, and then with each tenth left out: a jackknife."""
    parts = range(min(_PARTS, len(answers))) if len(answers) > 1 else ()
    subsets = [answers, *([pair for at, pair in enumerate(answers) if at % _PARTS != part] for part in parts)]
    return [float(task.headline(task.score([a for a, _ in some], [label for _, label in some]))) for some in subsets]


@dataclass(frozen=True)
class Comparison:
    """Print it for a table, or call `save_html`."""

    trials: list[Trial]

    @cached_property
    def results(self) -> list[Result]:
        results = []
        for task in self.trials[0].scores:
            alone = self._scores(task, ALONE)
            results.append(Result(task, ALONE, float(alone[:, 0].mean()), float(alone[:, 0].std(ddof=1))))
            for way in (way for way in self.seconds if way != ALONE):
                together = self._scores(task, way)
                score, spread = float(together[:, 0].mean()), float(together[:, 0].std(ddof=1))
                gain, noise = score - float(alone[:, 0].mean()), _noise(together, alone)
                verdict = "within the noise" if abs(gain) <= noise else "better" if gain > 0 else "worse"
                results.append(Result(task, way, score, spread, gain, noise, verdict))
        return results

    @cached_property
    def seconds(self) -> dict[str, float]:
        """The mean time to train every task, in each way."""
        seeds = len({trial.seed for trial in self.trials})
        ways = dict.fromkeys([ALONE, *(trial.way for trial in self.trials)])
        return {way: sum(trial.seconds for trial in self.trials if trial.way == way) / seeds for way in ways}

    def __str__(self) -> str:
        rows = [_COLUMNS, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), self._times(), _LEGEND])

    def save_html(self, path: str | Path) -> None:
        """Write one self-contained page with the table and a plot. It quotes no texts."""
        gains = {
            f"{r.task}, {r.way}": (r.gain, r.noise) for r in self.results if r.gain is not None and r.noise is not None
        }
        parts = [
            page.table(_COLUMNS, self._rows()),
            f'<p>{escape(self._times())}</p><p class="aside">{escape(_LEGEND)}</p>',
            f'<div class="charts"><div>{interval_chart(gains, "gain over training alone")}</div></div>',
        ]
        page.save(page.document("Alone or together", parts), Path(path).expanduser())

    def _scores(self, task: str, way: str) -> np.ndarray:
        return np.array([trial.scores[task] for trial in self.trials if trial.way == way and task in trial.scores])

    def _rows(self) -> list[list[str]]:
        return [
            [r.task, r.way, f"{r.score:.3f}", f"{r.spread:.3f}"]
            + (["", "", ""] if r.gain is None else [f"{r.gain:+.3f}", f"{r.noise:.3f}", r.verdict])
            for r in self.results
        ]

    def _times(self) -> str:
        return "Time for all tasks: " + ", ".join(f"{way} {time:,.0f} s" for way, time in self.seconds.items()) + "."


def _noise(first: np.ndarray, second: np.ndarray) -> float:
    """Welch's interval, with the jackknife's variance as a third term beside those of the two sets of seeds."""
    from scipy import stats

    terms = [(scores[:, 0].var(ddof=1) / len(scores), len(scores) - 1) for scores in (first, second)]
    gains = first[:, 1:].mean(0) - second[:, 1:].mean(0)
    if not len(gains):
        return 1.0  # One dev example can show nothing.
    terms.append((gains.var() * (len(gains) - 1), len(gains) - 1))
    variance = sum(term for term, _ in terms)
    if variance < 1e-20:
        return 1e-9
    freedom = variance**2 / sum(term**2 / degrees for term, degrees in terms)
    return float(stats.t.ppf(0.975, freedom) * math.sqrt(variance))
