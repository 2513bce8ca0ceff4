"""Gradient surgery that protects one task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from extrabert.errors import require_choice
from extrabert.gradients.plans import Step
from extrabert.gradients.strategy import Strategy, register_strategy


@register_strategy("pcgrad")
@dataclass
class PCGrad(Strategy):
    """Projection onto a main task: the paper's phase 6, after Yu et al. 2020.

    Each other task's gradient `g` that conflicts with the main gradient `m` becomes `g - (g . m / |m|^2) m`, and the
    update is the mean of all of them. In a step without the main task, or with `m = 0`, that is the plain mean.

    >>> PCGrad(main="sentiment")
    """

    main: str

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        require_choice("main task", self.main, sizes)
        return super().plan(sizes, batch_size, epoch, epochs)

    def weigh(self, tasks: Sequence[str], gram: Tensor, losses: Tensor) -> Tensor:
        weights = gram.new_ones(len(tasks))
        if self.main in tasks:
            main = tasks.index(self.main)
            conflict = (-gram[main]).clamp(min=0).sum()
            weights[main] += torch.where(gram[main, main] > 0, conflict / gram[main, main], 0)
        return weights / len(tasks)
