"""The contract of a strategy, and the plain sum that is its default behaviour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from extrabert.errors import require
from extrabert.gradients.plans import Step, equal_steps, tempered_steps
from extrabert.registry import Registry


@dataclass(kw_only=True)
class Strategy:
    """Plans the steps, and may weight the tasks' gradients. Override `plan`, `weigh` or both.

    Attributes:
        size_exponent: Tasks share each step in proportion to `size ** size_exponent`: 1 is by size, and 0 is equally.
        extra_passes: How many times more than once an epoch the whole run may go through a small task.
        equal_batches: Use the paper's rule instead: equal batches, and a task that runs out sits out.
    """

    size_exponent: float = 0.5
    extra_passes: float = 3.0
    equal_batches: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.size_exponent <= 1, f"size_exponent must be from 0 to 1, not {self.size_exponent}.")
        require(self.extra_passes >= 0, f"extra_passes must be at least 0, not {self.extra_passes}.")

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        """The steps of one epoch, counted from 0. The trainer asks for every epoch before training starts."""
        if self.equal_batches:
            return equal_steps(sizes, batch_size)
        most_passes = min(1 + self.extra_passes / epochs, sum(sizes.values()))
        return tempered_steps(sizes, batch_size, self.size_exponent, most_passes)

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        """Return a weight for the encoder gradient of each of the step's K tasks.

        Args:
            gram: The (K, K) dot products of those gradients.
            losses: The K mean losses.
        """
        return gram.new_ones(len(tasks))

    @property
    def needs_task_gradients(self) -> bool:
        """Without a `weigh` of its own, a strategy lets all tasks share one encoder pass."""
        return type(self).weigh is not Strategy.weigh


STRATEGIES: Registry[Strategy] = Registry("strategy", Strategy)
register_strategy = STRATEGIES.register


@register_strategy("sum")
@dataclass
class Sum(Strategy):
    """Every step holds examples of all tasks and adds their mean losses: the paper's phase 5, and the default."""
