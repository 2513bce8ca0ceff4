"""Several tasks' scores, and the one number that sums them up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scores:
    """The result of `evaluate_all`.

    Attributes:
        tasks: Each task's named scores. `scores[task]` gives them too.
        overall: The paper's overall score: the mean over the tasks of accuracy, or of (1 + Pearson r) / 2.
    """

    tasks: dict[str, dict[str, float]]
    overall: float

    def __getitem__(self, task: str) -> dict[str, float]:
        return self.tasks[task]

    def __str__(self) -> str:
        width = max(map(len, ["overall", *self.tasks]))
        lines = [
            f"{task:<{width}}  " + "  ".join(f"{name} {value:.3f}" for name, value in scores.items())
            for task, scores in self.tasks.items()
        ]
        return "\n".join([*lines, f"{'overall':<{width}}  {self.overall:.3f}"])
