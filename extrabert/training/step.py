"""The gradient of one optimiser step."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from extrabert.errors import require
from extrabert.gradients import Strategy
from extrabert.model import hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded

Batch = Mapping[str, Sequence[Encoded]]


def compute_gradients(model: MultiTaskModel, strategy: Strategy, batch: Batch, *key: int) -> dict[str, Tensor]:
    """Leave the step's gradient in each parameter's `grad`, and return each task's mean loss.

    `key` seeds the dropout masks. A task with nothing to count in this batch is not in the step.
    """
    counts = {name: count for name, items in batch.items() if (count := sum(item.count for item in items))}
    shared = [parameter for parameter in model.encoder.parameters() if parameter.requires_grad]
    if not counts:
        return {}
    if not (strategy.needs_task_gradients and shared):
        return _backward(model, {name: batch[name] for name in counts}, counts, *key, 0)

    losses: dict[str, Tensor] = {}
    task_gradients = shared[0].new_empty(len(counts), sum(parameter.numel() for parameter in shared))
    reached: set[nn.Parameter] = set()
    for index, name in enumerate(counts):
        losses |= _backward(model, {name: batch[name]}, counts, *key, index)
        reached |= {parameter for parameter in shared if parameter.grad is not None}
        _take_gradients(shared, task_gradients[index])

    weights = torch.as_tensor(strategy.weigh(list(losses), _gram(task_gradients), torch.stack(list(losses.values()))))
    require(weights.shape == (len(losses),), f"{type(strategy).__name__}.weigh must return one weight for each task.")
    combined = (weights.to(task_gradients) @ task_gradients).split([parameter.numel() for parameter in shared])
    for parameter, gradient in zip(shared, combined, strict=True):
        parameter.grad = gradient.view_as(parameter) if parameter in reached else None
    return losses


def _backward(model: MultiTaskModel, batch: Batch, counts: Mapping[str, int], *key: int) -> dict[str, Tensor]:
    """One pass: add the gradient of the tasks' weighted mean losses to `grad`."""
    device = model.encoder.device
    with hardware.seeded(device, *key):
        losses = {}
        for name, outputs in model(batch).items():
            targets = np.concatenate([item.targets for item in batch[name]])
            targets = targets.astype(np.float32) if targets.dtype == np.float64 else targets
            losses[name] = model.tasks[name].loss(outputs, hardware.to_device(targets, device)) / counts[name]
        torch.stack([model.tasks[name].weight * loss for name, loss in losses.items()]).sum().backward()
    return {name: loss.detach() for name, loss in losses.items()}


def _take_gradients(parameters: Sequence[nn.Parameter], row: Tensor) -> None:
    torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters], out=row)
    for parameter in parameters:
        parameter.grad = None


def _gram(rows: Tensor) -> Tensor:
    """Dot products in pieces: one fp32 sum over a hundred million terms would lose the small ones."""
    return torch.stack([piece @ piece.T for piece in rows.split(1 << 20, dim=1)]).sum(0)
