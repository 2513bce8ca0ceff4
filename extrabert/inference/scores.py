"""Several tasks' scores, and the one number that sums them up."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from extrabert.errors import printable


@dataclass(frozen=True)
class Scores:
    """The result of `evaluate_all`.

    Attributes:
        tasks: Each task's named scores. `scores[task]` gives them too.
        overall: The paper's overall score: the mean over the tasks of accuracy, or of (1 + Pearson r) / 2.
    """

    tasks: dict[str, dict[str, float]]
    overall: float

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        tasks = {task: {name: float(x) for name, x in values.items()} for task, values in stored["tasks"].items()}
        return cls(tasks, float(stored["overall"]))

    def __getitem__(self, task: str) -> dict[str, float]:
        return self.tasks[task]

    def __str__(self) -> str:
        width = max(map(len, ["overall", *self.tasks]))
        lines = [
            f"{task:<{width}}  " + "  ".join(f"{name} {value:.3f}" for name, value in scores.items())
            for task, scores in self.tasks.items()
        ]
        return printable("\n".join([*lines, f"{'overall':<{width}}  {self.overall:.3f}"]))
