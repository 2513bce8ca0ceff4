"""Which examples each step takes, and when the run is over."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from extrabert.errors import quote_list, require, require_count
from extrabert.gradients import Step, Strategy
from extrabert.training.settings import require_positive

DEFAULT_EPOCHS = 3


@dataclass(frozen=True)
class Budget:
    """A run ends at the first of these that it reaches."""

    epochs: int | None = None
    max_steps: int | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "max_steps"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.minutes is not None:
            require_positive("minutes", self.minutes)


class Schedule:
    """A strategy's plans, epoch after epoch, up to a budget.

    Attributes:
        total: The number of steps, or None when only the clock ends the run.
    """

    def __init__(self, strategy: Strategy, sizes: Mapping[str, int], batch_size: int, budget: Budget) -> None:
        self._strategy, self._sizes, self._batch_size = strategy, dict(sizes), batch_size
        self.budget = budget if budget != Budget() else Budget(epochs=DEFAULT_EPOCHS)
        self._steps: list[Step] = []
        self._epochs_done: list[float] = []
        epochs, max_steps = self.budget.epochs or math.inf, self.budget.max_steps or math.inf
        reachable = min(epochs, max_steps * batch_size / sum(sizes.values()))
        self._expected_epochs = DEFAULT_EPOCHS if reachable == math.inf else math.ceil(reachable)
        self._plan_epoch()
        self.total = None
        if reachable != math.inf:
            while self._epochs_done[-1] < epochs and len(self._steps) < max_steps:
                self._plan_epoch()
            self.total = int(min(len(self._steps), max_steps))

    def step(self, index: int) -> Step:
        while index >= len(self._steps):
            self._plan_epoch()
        return self._steps[index]

    def epochs_after(self, steps: int) -> float:
        """A whole number just when an epoch has ended."""
        return self._epochs_done[steps - 1]

    def progress(self, steps: float, seconds: float) -> float:
        """How far the run is, from 0 to 1, by whichever of steps and time is nearer its end."""
        return min(1.0, max(steps / (self.total or math.inf), seconds / 60 / (self.budget.minutes or math.inf)))

    def _plan_epoch(self) -> None:
        epoch = round(self._epochs_done[-1]) if self._epochs_done else 0
        planned = self._strategy.plan(dict(self._sizes), self._batch_size, epoch, max(self._expected_epochs, epoch + 1))
        steps = [{name: count for name, count in step.items() if count} for step in planned]
        require(
            steps and all(name in self._sizes and count > 0 for step in steps for name, count in step.items()),
            f"{type(self._strategy).__name__}.plan must give steps that count examples of {quote_list(self._sizes)}.",
        )
        self._steps += steps
        self._epochs_done += [epoch + done / len(steps) for done in range(1, len(steps) + 1)]
