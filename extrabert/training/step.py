"""The gradient of one optimiser step."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from extrabert import processes
from extrabert.errors import require
from extrabert.gradients import Strategy
from extrabert.model import hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded, Task
from extrabert.training.splitting import Batch, default_tokens_per_pass, micro_batches, share

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Measured:
    """The step's tasks, their mean losses and, if their gradients were kept apart, those gradients' dot products."""

    tasks: list[str]
    losses: Tensor
    gram: Tensor | None = None


def compute_gradients(
    model: MultiTaskModel,
    strategy: Strategy,
    batch: Batch,
    *key: int,
    tokens_per_pass: int | None = None,
    loss_scale: Tensor | float = 1.0,
    want_gram: bool = False,
    undivided: Collection[str] = (),
) -> Measured:
    """Leave the gradient of the whole batch, times `loss_scale`, in each parameter's `grad`.

    Every process passes the same batch and computes its share. `key` seeds the step's random numbers. A task with
    nothing to count in this batch is not in the step. The examples of an `undivided` task go through one pass of one
    process, however many they are.
    """
    device = model.encoder.device
    counts = {name: count for name, items in batch.items() if (count := sum(item.count for item in items))}
    if not counts:
        return Measured([], torch.zeros(0, device=device))
    balance = strategy.loss_weights({name: len(batch[name]) for name in counts})
    loss_weights = {name: model.tasks[name].weight * balance[name] for name in counts}
    mine = share(batch, processes.rank(), processes.count(), undivided)
    longest = max((item.length for _, item in mine), default=0)
    budget = tokens_per_pass or default_tokens_per_pass(model.encoder, longest)

    def accumulate(tasks: Sequence[str], group: int) -> Losses:
        """Add these tasks' gradients to `grad`, and return this process's part of their mean losses."""
        losses = dict.fromkeys(tasks, torch.zeros((), device=device))
        for index, part in enumerate(
            micro_batches(model, [item for item in mine if item[0] in tasks], budget, undivided)
        ):
            with hardware.seeded(device, *key, processes.rank(), group, index):
                for name, loss in _backward(model, part, counts, loss_weights, loss_scale).items():
                    losses[name] = losses[name] + loss
        return losses

    tasks = list(counts)
    if (strategy.needs_task_gradients or want_gram) and not model.encoder.frozen:
        return _weigh_apart(model, strategy, tasks, accumulate, loss_scale, key)
    return Measured(tasks, _add_up_over_processes(model, accumulate(tasks, 1)))


def _weigh_apart(
    model: MultiTaskModel,
    strategy: Strategy,
    tasks: list[str],
    accumulate: Callable[[Sequence[str], int], Losses],
    loss_scale: Tensor | float,
    key: Sequence[int],
) -> Measured:
    """Give each task's encoder gradient a row of a matrix, and leave the strategy's sum of the rows in `grad`."""
    device = model.encoder.device
    shared = [parameter for parameter in model.encoder.parameters() if parameter.requires_grad]
    task_gradients = torch.empty(len(tasks), sum(parameter.numel() for parameter in shared), device=device)
    reached, losses = np.zeros(len(shared), bool), Losses()
    for index, name in enumerate(tasks):
        losses |= accumulate([name], index + 1)
        reached |= [parameter.grad is not None for parameter in shared]
        _take_gradients(shared, task_gradients[index])
    processes.add_up(task_gradients)
    mean_losses = _add_up_over_processes(model, losses)

    gram = _gram(task_gradients) / loss_scale**2
    # A step that is not finite will be skipped. Its numbers must not reach a strategy's solver or state.
    finite = gram.isfinite().all()
    safe_gram = torch.where(finite, gram, torch.eye(len(tasks), device=device))
    with hardware.seeded(device, *key):
        weights = torch.as_tensor(strategy.weigh(tasks, safe_gram, torch.where(finite, mean_losses, torch.nan)))
    require(weights.shape == (len(tasks),), f"{type(strategy).__name__}.weigh must return one weight for each task.")
    _give_gradients(shared, weights.detach().to(task_gradients) @ task_gradients, processes.largest(reached.tolist()))
    return Measured(tasks, mean_losses, gram)


def loss_of(task: Task, outputs: Tensor, items: Sequence[Encoded]) -> Tensor:
    targets = np.concatenate([item.targets for item in items])
    targets = targets.astype(np.float32) if targets.dtype == np.float64 else targets
    return task.loss(outputs, hardware.to_device(targets, outputs.device))


def _backward(
    model: MultiTaskModel,
    batch: Batch,
    counts: Mapping[str, int],
    weights: Mapping[str, float],
    loss_scale: Tensor | float,
) -> Losses:
    """One pass: add its examples' part of the gradient to `grad`, and return their part of each task's mean loss."""
    outputs = model(batch)
    losses = {name: loss_of(model.tasks[name], outputs[name], items) / counts[name] for name, items in batch.items()}
    (torch.stack([weights[name] * loss for name, loss in losses.items()]).sum() * loss_scale).backward()
    return {name: loss.detach() for name, loss in losses.items()}


def _add_up_over_processes(model: MultiTaskModel, losses: Losses) -> Tensor:
    """Sum the losses, and whatever gradients any process holds in `grad`, in one message."""
    stacked = torch.stack(list(losses.values()))
    if processes.count() == 1:
        return stacked
    everything = list(model.parameters())
    held = processes.largest([parameter.grad is not None for parameter in everything])
    parameters = [parameter for parameter, somewhere in zip(everything, held, strict=True) if somewhere]
    size = sum(parameter.numel() for parameter in parameters)
    message = stacked.new_empty(size + len(stacked))
    message[size:] = stacked
    _take_gradients(parameters, message[:size])
    processes.add_up(message)
    _give_gradients(parameters, message[:size], [True] * len(parameters))
    return message[size:].clone()


def _take_gradients(parameters: Sequence[nn.Parameter], flat: Tensor) -> None:
    if parameters:
        torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters], out=flat)
    for parameter in parameters:
        parameter.grad = None


def _give_gradients(parameters: Sequence[nn.Parameter], flat: Tensor, reached: Sequence[float]) -> None:
    parts = flat.split([parameter.numel() for parameter in parameters])
    for parameter, gradient, has_one in zip(parameters, parts, reached, strict=True):
        parameter.grad = gradient.view_as(parameter) if has_one else None


def _gram(rows: Tensor) -> Tensor:
    """Dot products in pieces: one fp32 sum over a hundred million terms would lose the small ones."""
    size = 1 << 14
    whole = rows.shape[1] // size * size
    pieces, rest = rows[:, :whole].unflatten(1, (whole // size, size)).transpose(0, 1), rows[:, whole:]
    return (pieces @ pieces.mT).sum(0) + rest @ rest.T
