"""The contract of a strategy, whose default behaviour is a weighted sum of the losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from extrabert.errors import require
from extrabert.gradients.plans import Step, equal_steps, tempered_steps
from extrabert.registry import Registry


@dataclass(kw_only=True)
class Strategy:
    """Plans the steps, and may weight the tasks' gradients. Override `plan`, `weigh` or both.

    Attributes:
        size_exponent: Tasks share each step in proportion to `size ** size_exponent`: 1 is by size, and 0 is equally.
        extra_passes: How many extra times, over the whole run, a small task's examples may be repeated.
        balance: A task's mean loss counts in proportion to `examples ** balance`, of its examples in the step. At 0
            all tasks count alike, and at 1 all examples do.
        equal_batches: Use the paper's rule instead: equal batches, and a task that runs out sits out.
    """

    size_exponent: float = 0.65
    extra_passes: float = 3.0
    balance: float = 0.5
    equal_batches: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.size_exponent <= 1, f"size_exponent must be from 0 to 1, not {self.size_exponent}.")
        require(0 <= self.balance <= 1, f"balance must be from 0 to 1, not {self.balance}.")
        require(self.extra_passes >= 0, f"extra_passes must be at least 0, not {self.extra_passes}.")

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        """The steps of one epoch, counted from 0. The trainer asks for every epoch before training starts."""
        if self.equal_batches:
            return equal_steps(sizes, batch_size)
        most_passes = min(1 + self.extra_passes / epochs, sum(sizes.values()))
        return tempered_steps(sizes, batch_size, self.size_exponent, most_passes)

    def loss_weights(self, step: Step) -> dict[str, float]:
        """A weight for each task's mean loss, from `step`'s count of examples for each task.

        The mean over a few examples is noisy, so by default it counts for less. Equal batches all get 1.
        """
        balance = 0 if self.equal_batches else self.balance
        return {name: (count * len(step) / sum(step.values())) ** balance for name, count in step.items()}

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        """Return a weight for the encoder gradient of each of the step's K tasks.

        torch's random numbers are seeded for the step, and are the same in every process.

        Args:
            gram: The (K, K) dot products of those gradients, which include `Task.weight` and `loss_weights`.
            losses: The K mean losses, without either. In a step that will be skipped they are NaN, and `gram` is the
                identity.
        """
        return gram.new_ones(len(tasks))

    def require_tasks(self, tasks: Sequence[str]) -> None:
        """Raise `InputError` if the strategy cannot train these tasks."""

    def reset(self) -> None:
        """Forget any state. The trainer calls this as a run begins."""

    def state_dict(self) -> dict[str, Tensor]:
        """The state that a checkpoint must keep, as tensors only."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state_dict` gave, with the tensors on the host."""

    def arguments(self) -> dict[str, Any]:
        """A run resumes only under a strategy of the same class, for which this is the same."""
        arguments = {field.name: getattr(self, field.name) for field in fields(self)}
        if "__dataclass_fields__" not in vars(type(self)):
            arguments |= {k: v for k, v in vars(self).items() if k[0] != "_" and isinstance(v, str | int | float)}
        return arguments

    @property
    def needs_task_gradients(self) -> bool:
        """Without a `weigh` of its own, a strategy lets all tasks share one backward pass."""
        return type(self).weigh is not Strategy.weigh

    @property
    def can_share_rows(self) -> bool:
        """Tasks with the same texts are planned as one, unless a `plan` of its own gives each task its turns."""
        return type(self).plan is Strategy.plan


STRATEGIES: Registry[Strategy] = Registry("strategy", Strategy)
register_strategy = STRATEGIES.register


@register_strategy("sum")
@dataclass
class Sum(Strategy):
    """Spreads each task evenly over the steps, and adds a step's weighted mean losses. This is the default."""
