"""A loss over the whole step, in the memory of one micro-batch (gradient caching; Gao et al. 2021).

A first pass keeps only the head's outputs. The loss on all of them gives each output its gradient, which a second pass,
with the same dropout, carries back through the network.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from extrabert import distributed
from extrabert.tasks import Encoded, Task


class WholeStepLoss:
    """One task's summed loss over every process's micro-batches. All processes make one at the same time.

    Args:
        items: The task's examples in the whole step.
        parts: This process's examples and their outputs, by the micro-batch's index.
    """

    def __init__(
        self,
        task: Task,
        items: Sequence[Encoded],
        parts: Mapping[int, tuple[Sequence[Encoded], Tensor]],
        device: torch.device,
    ) -> None:
        place_of, has_others = {id(item): at for at, item in enumerate(items)}, distributed.world_size() > 1
        mine = {
            index: ([place_of[id(item)] for item in own], outputs.cpu() if has_others else outputs)
            for index, (own, outputs) in parts.items()
        }
        shares = enumerate(distributed.all_gather(mine))
        everyones = {(rank, index): part for rank, share in shares for index, part in share.items()}
        outputs = torch.cat([own for _, own in everyones.values()]).to(device).requires_grad_()
        # A copy, because a loss may change its outputs in place.
        loss = task.loss_of(outputs.clone(), [items[at] for places, _ in everyones.values() for at in places])
        [gradient] = torch.autograd.grad(loss, outputs) if loss.requires_grad else [torch.zeros_like(outputs)]
        self._gradients = dict(zip(everyones, gradient.split([len(own) for _, own in everyones.values()]), strict=True))
        self._share_of_loss = loss.detach() / len(everyones)

    def of_part(self, index: int, outputs: Tensor) -> Tensor:
        """Over all parts, these sum to the whole loss, and so do their gradients to its gradient."""
        product = (outputs * self._gradients[distributed.rank(), index]).sum()
        return product - product.detach() + self._share_of_loss
