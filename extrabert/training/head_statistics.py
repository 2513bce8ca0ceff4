"""The running statistics of batch norm, which change in the forward pass, outside the optimiser's care."""

from collections.abc import Iterable

import torch
from torch import Tensor

from extrabert import processes
from extrabert.multitask import MultiTaskModel


class HeadStatistics:
    def __init__(self, model: MultiTaskModel) -> None:
        self._kept = {name: [(b, b.clone()) for b in model.head(name).buffers()] for name in model.tasks}

    def settle(self, tasks: Iterable[str], finite: Tensor) -> None:
        """After a step, give every process the same statistics; after a skipped step, those from before it."""
        for buffer, before in (pair for name in tasks for pair in self._kept[name]):
            if processes.count() > 1 and buffer.is_floating_point():
                # Averaging the change, and not the value, leaves a constant buffer exactly as it was.
                change = buffer - before
                processes.add_up(change)
                buffer.copy_(before + change / processes.count())
            else:
                processes.copy_from_first(buffer)
            before.copy_(buffer.copy_(torch.where(finite, buffer, before)))
