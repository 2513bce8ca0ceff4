"""Gradient surgery."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from extrabert.errors import require_choice
from extrabert.gradients.strategy import Strategy, register_strategy


@register_strategy("pcgrad")
@dataclass
class PCGrad(Strategy):
    """Removes the conflicts between the tasks' gradients (Yu et al. 2020).

    With a `main` task it is the paper's phase 6. Each other gradient `g` that conflicts with the main gradient `m`
    becomes `g - (g . m / |m|^2) m`, and the update is the mean of all of them. In a step without the main task, or with
    `m = 0`, that is the plain mean.

    Without one it is the original method: each gradient is projected off every other, in a random order, and the update
    is their sum.

    >>> conflicting = torch.tensor([[1.0, -0.5], [-0.5, 1.0]])
    >>> eb.PCGrad(main="sentiment").weigh(["sentiment", "topic"], conflicting, losses=torch.ones(2))
    tensor([0.7500, 0.5000])
    """

    main: str | None = None

    def require_tasks(self, tasks: Sequence[str]) -> None:
        if self.main is not None:
            require_choice("main task", self.main, tasks)

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        if self.main is None:
            return torch.stack([_off_all_others(task, gram) for task in range(len(tasks))]).sum(0)
        weights = gram.new_ones(len(tasks))
        if self.main in tasks:
            main = tasks.index(self.main)
            weights[main] += _correction(gram[main], gram[main, main]).sum()
        return weights / len(tasks)


def _off_all_others(task: int, gram: Tensor) -> Tensor:
    """One task's projected gradient, as weights on the original ones."""
    weights = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)[task]
    for other in torch.randperm(len(gram)).tolist():
        if other != task:
            weights[other] += _correction(gram[other] @ weights, gram[other, other])
    return weights


def _correction(dot_product: Tensor, squared_norm: Tensor) -> Tensor:
    """How much of a gradient to add to another, so that the two no longer conflict."""
    return torch.where(squared_norm > 0, (-dot_product).clamp(min=0) / squared_norm, 0)
