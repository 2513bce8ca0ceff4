"""Reasons to doubt a row's label: a model that never saw the row disagrees, or the same text has another label."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from extrabert.data import Example
from extrabert.decoding.arrays import on_host
from extrabert.tasks import Classification, MultiLabel, Regression, Task
from extrabert.training.evaluation import DevResult

DISAGREEMENT, CONFLICT = "the model disagrees", "the same text has another label"
# In standard deviations of the model's errors.
_LARGE_ERROR = 3
_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745
# A label among several is doubted if the model gives it less than this. Many are merely uncertain.
_UNLIKELY = 0.1


class Doubt(NamedTuple):
    weight: float
    suggested: Any
    confidence: float | None
    reason: str


def from_predictions(result: DevResult, examples: Sequence[Example]) -> dict[int, Doubt]:
    task, answers = result.task, [answer for answer, _ in result.answers]
    if isinstance(task, Regression):
        errors = np.abs(np.array(answers) - [example.label for example in examples])
        sizes = errors / max(1e-12, np.median(errors) / _MEDIAN_OF_ABSOLUTE_NORMAL)
        wrong = np.flatnonzero(sizes > _LARGE_ERROR).tolist()
        return {at: Doubt(sizes[at], float(f"{answers[at]:.4g}"), None, DISAGREEMENT) for at in wrong}
    assert result.outputs is not None
    probabilities = on_host(task.served(result.outputs))[: len(examples)].astype(np.float64).clip(1e-12, 1 - 1e-12)
    targets = np.array([task.target(example.label) for example in examples], np.int64)
    if isinstance(task, Classification):
        given, best = probabilities[np.arange(len(targets)), targets], probabilities.max(1)
        # Where even the best label is unlikely, the row is hard, and not plainly mislabelled.
        wrong = np.flatnonzero((probabilities.argmax(1) != targets) & (best > 0.5)).tolist()
        suggested = [task.labels[index] for index in probabilities.argmax(1).tolist()]
        return {at: Doubt(np.log(best[at] / given[at]), suggested[at], best[at], DISAGREEMENT) for at in wrong}
    assert isinstance(task, MultiLabel)
    agreement = np.select([targets == 1, targets == 0], [probabilities, 1 - probabilities], 1)
    # A rare label is unlikely on any text, so one that is given is doubted only if it is less likely here than usual.
    usual = probabilities.mean(0)
    doubted = (agreement < _UNLIKELY) & ((targets == 0) | (probabilities < usual))
    doubts = {}
    for at in np.flatnonzero(doubted.any(1)).tolist():
        labels = [task.labels[index] for index in np.flatnonzero((targets[at] == 1) ^ doubted[at]).tolist()]
        least = agreement[at, doubted[at]].min()
        doubts[at] = Doubt(-np.log(least), labels, 1 - least, DISAGREEMENT)
    return doubts


def with_conflicts(doubts: dict[int, Doubt], task: Task, examples: Sequence[Example]) -> dict[int, Doubt]:
    """Of equal texts with different labels, those are doubted that lack the majority. Case and spacing do not count."""
    rows_of = defaultdict[Any, list[int]](list)
    for at, example in enumerate(examples):
        rows_of[tuple(" ".join(text.casefold().split()) for text in example.texts), example.spans].append(at)
    merged = dict(doubts)
    for rows in (rows for rows in rows_of.values() if len(rows) > 1):
        forms = {at: _form(task, examples[at].label) for at in rows}
        (usual, count), *others = Counter(forms.values()).most_common()
        for at in rows if others else ():
            if forms[at] != usual or count == others[0][1]:
                rival = next(
                    examples[other].label
                    for other in rows
                    if forms[other] == (others[0][0] if forms[at] == usual else usual)
                )
                merged[at] = doubts.get(at, Doubt(0.0, rival, None, CONFLICT))._replace(reason=CONFLICT)
    return merged


def _form(task: Task, label: Any) -> str:
    """Equal for two spellings of one label."""
    if isinstance(task, Classification | MultiLabel | Regression):
        return str(np.asarray(task.target(label)).tolist())
    return json.dumps(label, sort_keys=True, default=str)
