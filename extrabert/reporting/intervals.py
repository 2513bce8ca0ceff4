"""How far a score could be from that on other examples of the same sort."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from extrabert.tasks import Task

PARTS = 10
# Student's t for 95%, with one degree of freedom fewer than there are parts.
_T = 2.262
_MIN_EXAMPLES = 2 * PARTS

Answers = Sequence[tuple[Any, Any]]
"""Each example's answer and true label."""


def scores_without_each_part(task: Task, answers: Answers) -> list[dict[str, float]]:
    """The scores of all the answers, and then with each tenth left out: a jackknife."""
    parts = range(min(PARTS, len(answers))) if len(answers) > 1 else ()
    subsets = [answers, *([pair for at, pair in enumerate(answers) if at % PARTS != part] for part in parts)]
    return [task.score([answer for answer, _ in some], [label for _, label in some]) for some in subsets]


def margins(task: Task, answers: Answers) -> dict[str, float]:
    """Half the width of each score's 95% interval. Too few examples get none."""
    if len(answers) < _MIN_EXAMPLES:
        return {}
    whole, *parts = scores_without_each_part(task, answers)
    found = {}
    for name in (name for name in whole if all(name in part for part in parts)):
        error = np.std([float(part[name]) for part in parts]) * (PARTS - 1) ** 0.5
        # With no wrong answer the parts all agree, though up to three in as many more could be wrong.
        found[name] = float(_T * error) or (3 / len(answers) if whole[name] == 1 else 0.0)
    return found
