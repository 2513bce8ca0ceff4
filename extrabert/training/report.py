"""What a training run did."""

from dataclasses import dataclass, field

from extrabert.multitask import Scores


@dataclass(frozen=True)
class TaskUsage:
    """
    Attributes:
        examples: The size of the training set.
        drawn: Examples trained on, counting repeats.
        never_seen: Training examples that no step took.
        cut: Training and dev examples that were too long and lost their ends.
    """

    examples: int
    drawn: int
    never_seen: int
    cut: int


@dataclass(frozen=True)
class Evaluation:
    """The state after `step` steps: each task's mean training loss since the last evaluation, and its dev scores."""

    step: int
    epoch: float
    losses: dict[str, float]
    scores: Scores | None


@dataclass
class Report:
    """The result of `fit`. Printing it gives a short summary."""

    history: list[Evaluation] = field(default_factory=list)
    usage: dict[str, TaskUsage] = field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0

    @property
    def scores(self) -> Scores | None:
        """The dev scores of the model as training left it, or None without dev data."""
        return self.history[-1].scores if self.history else None

    def __str__(self) -> str:
        lines = [f"Trained for {self.steps:,} steps in {self.seconds:.0f} s."]
        lines += [
            f"{name}: {use.examples:,} examples, {use.drawn:,} drawn, {use.never_seen:,} never seen, {use.cut:,} cut."
            for name, use in self.usage.items()
        ]
        return "\n".join(lines if self.scores is None else [*lines, "Dev scores:", str(self.scores)])
