"""One task after another."""

from collections.abc import Mapping
from dataclasses import dataclass

from extrabert.gradients.plans import Step, sequential_steps
from extrabert.gradients.strategy import Strategy, register_strategy


@register_strategy("sequential")
@dataclass(init=False)
class Sequential(Strategy):
    """Each epoch goes through all of the first task, then all of the second, and so on: the paper's phase 2."""

    def __init__(self) -> None:
        """No step is shared, so none of the options for sharing apply."""

    def plan(self, sizes: Mapping[str, int], batch_size: int, epoch: int, epochs: int) -> list[Step]:
        return sequential_steps(sizes, batch_size)
