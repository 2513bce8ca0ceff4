"""Loss balancing by learnt uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from extrabert.errors import require
from extrabert.gradients.strategy import Strategy, register_strategy


@register_strategy("uncertainty")
@dataclass
class Uncertainty(Strategy):
    """Learns each task's log variance `s` to minimise `exp(-s) * loss + s` (Kendall, Gal and Cipolla 2018).

    A task's weight `exp(-s)` thus drifts towards the inverse of its loss.

    Attributes:
        rate: The step size of the gradient descent on `s`.
    """

    rate: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.rate <= 1, f"rate must be above 0 and at most 1, not {self.rate}.")
        self.reset()

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        known = self._log_variances
        log_variances = torch.stack([known.get(task, losses.new_zeros(())).to(losses) for task in tasks])
        weights = (-log_variances).exp()
        # The limits keep one wild loss, or a task that is learnt perfectly, from taking over the step.
        slope = torch.where(losses.isfinite(), 1 - weights * losses, 0).clamp(min=-10)
        known.update(zip(tasks, (log_variances - self.rate * slope).clamp(min=-5), strict=True))
        return weights

    def reset(self) -> None:
        self._log_variances: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._log_variances)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._log_variances = dict(state)
