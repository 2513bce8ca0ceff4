"""The gradient of one optimiser step."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from extrabert import distributed
from extrabert.errors import require
from extrabert.gradients import Strategy
from extrabert.model import hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded
from extrabert.tasks.rows import Row, by_task, length_of
from extrabert.training.gradient_cache import WholeStepLoss
from extrabert.training.micro_batches import default_tokens_per_pass, micro_batches, share

TaskLosses = dict[str, Tensor]


@dataclass(frozen=True)
class StepResult:
    """The step's tasks, their mean losses and, if their gradients were kept apart, those gradients' dot products."""

    tasks: list[str]
    losses: Tensor
    gram: Tensor | None = None


def compute_gradients(
    model: MultiTaskModel,
    strategy: Strategy,
    rows: Sequence[Row],
    *key: int,
    tokens_per_pass: int | None = None,
    loss_scale: Tensor | float = 1.0,
    want_gram: bool = False,
    compare_rows: Collection[str] = (),
) -> StepResult:
    """Leave the gradient of all the rows, times `loss_scale`, in each parameter's `grad`.

    Every process passes the same rows and computes its share of them, in micro-batches. A task's loss is a sum divided
    by its count in the whole step, so dropout and batch norm apart, any split gives the same gradient.
    `key` is the seed and the step's number.
    `compare_rows` names the tasks whose losses need the whole step, besides those that say so themselves.
    """
    device, items = model.encoder.device, by_task(rows)
    counts = {name: count for name in items if (count := sum(item.count for item in items[name]))}
    if not counts:
        return StepResult([], torch.zeros(0, device=device))
    balance = strategy.loss_weights({name: len(items[name]) for name in counts})
    loss_weights = {name: model.tasks[name].weight * balance[name] for name in counts}
    mine = share(_labelled_for(counts, rows), distributed.rank(), distributed.world_size())
    compare_rows = [name for name in counts if name in compare_rows or model.tasks[name].compares_rows]
    longest = max(map(length_of, mine), default=0)
    max_tokens = tokens_per_pass or default_tokens_per_pass(model.encoder, longest, compares_rows=bool(compare_rows))

    def passes(tasks: Sequence[str], group: int, backward: Callable[[TaskLosses], None]) -> TaskLosses:
        """Run these tasks' rows, and return their local losses. `group` varies the dropout seed."""
        totals = dict.fromkeys(tasks, torch.zeros((), device=device))
        parts = list(micro_batches(model, _labelled_for(tasks, mine), max_tokens))
        whole_step: dict[str, WholeStepLoss] = {}
        comparing = [name for name in tasks if name in compare_rows]

        def outputs_of(index: int) -> dict[str, Tensor]:
            with hardware.seeded(device, *key, distributed.rank(), group, index):
                return model(parts[index])

        if comparing and (len(parts) > 1 or distributed.world_size() > 1):
            first = _first_pass(parts, comparing, outputs_of)
            whole_step = {n: WholeStepLoss(model.tasks[n], items[n], first[n], device) for n in comparing}
        for index, part in enumerate(parts):
            with hardware.seeded(device, *key, distributed.rank(), group, index):
                outputs, losses = model(part), TaskLosses()
                for name, own in by_task(part).items():
                    cached, task = whole_step.get(name), model.tasks[name]
                    loss = cached.of_part(index, outputs[name]) if cached else task.loss_of(outputs[name], own)
                    losses[name] = loss / counts[name]
                backward({name: loss_weights[name] * loss * loss_scale for name, loss in losses.items()})
            totals |= {name: totals[name] + loss.detach() for name, loss in losses.items()}
        return totals

    tasks = list(counts)
    if model.encoder.frozen or not (strategy.needs_task_gradients or want_gram):
        return StepResult(tasks, _all_reduce_gradients(model, passes(tasks, 1, _backward_together)))

    gradients, losses = _TaskGradients(model, tasks), TaskLosses()
    # A backward pass costs as much as its whole micro-batch, so only tasks that share rows go into the same one.
    for group in _sharing_rows(tasks, rows):
        losses |= passes(group, tasks.index(group[0]) + 1, gradients.backward_each)
    mean_losses = _all_reduce_gradients(model, {name: losses[name] for name in tasks})
    return StepResult(tasks, mean_losses, gradients.combine(strategy, mean_losses, loss_scale, key))


def _labelled_for(tasks: Collection[str], rows: Sequence[Row]) -> list[Row]:
    """The rows that add to these tasks' losses, without their other tasks."""
    narrowed = ({name: item for name, item in row.items() if name in tasks and item.count} for row in rows)
    return list(filter(None, narrowed))


def _sharing_rows(tasks: Sequence[str], rows: Sequence[Row]) -> list[list[str]]:
    """The tasks in groups, such that no row has tasks of two."""
    groups = [{name} for name in tasks]
    for names in {tuple(row) for row in rows}:
        linked = [group for group in groups if not group.isdisjoint(names)]
        groups = [group for group in groups if group not in linked] + [set().union(*linked)] * bool(linked)
    in_order = ([name for name in tasks if name in group] for group in groups)
    return sorted(in_order, key=lambda group: tasks.index(group[0]))


def _backward_together(losses: TaskLosses) -> None:
    torch.stack(list(losses.values())).sum().backward()


class _TaskGradients:
    """A matrix with each task's encoder gradient in a row. The heads' gradients stay in their `grad`."""

    def __init__(self, model: MultiTaskModel, tasks: list[str]) -> None:
        self._tasks, self._device = tasks, model.encoder.device
        self._shared = [parameter for parameter in model.encoder.parameters() if parameter.requires_grad]
        self._sizes = [parameter.numel() for parameter in self._shared]
        self._matrix = torch.zeros(len(tasks), sum(self._sizes), device=self._device)
        self._reached = [False] * len(self._shared)

    def backward_each(self, losses: TaskLosses) -> None:
        """One backward pass for each task, over the forward pass that they share."""
        for number, (name, loss) in enumerate(losses.items(), 1):
            loss.backward(retain_graph=number < len(losses))
            parts = self._matrix[self._tasks.index(name)].split(self._sizes)
            for at, (parameter, part) in enumerate(zip(self._shared, parts, strict=True)):
                if parameter.grad is not None:
                    part.add_(parameter.grad.flatten())
                    parameter.grad, self._reached[at] = None, True

    def combine(self, strategy: Strategy, losses: Tensor, loss_scale: Tensor | float, key: Sequence[int]) -> Tensor:
        """Leave the strategy's sum of the rows in `grad`, and return the rows' dot products."""
        tasks = self._tasks
        distributed.all_reduce_sum(self._matrix)
        gram = _gram(self._matrix) / loss_scale**2
        # A step that is not finite will be skipped. Its numbers must not reach a strategy's solver or state.
        finite = gram.isfinite().all()
        safe_gram = torch.where(finite, gram, torch.eye(len(tasks), device=self._device))
        with hardware.seeded(self._device, *key):
            weights = torch.as_tensor(strategy.weigh(tasks, safe_gram, torch.where(finite, losses, torch.nan)))
        name = type(strategy).__name__
        require(weights.shape == (len(tasks),), f"{name}.weigh must return one weight for each task.")
        combined = weights.detach().to(self._matrix) @ self._matrix
        _unflatten_gradients(self._shared, combined, distributed.all_reduce_max(self._reached))
        return gram


def _first_pass(
    parts: Sequence[Sequence[Row]], tasks: Collection[str], outputs_of: Callable[[int], dict[str, Tensor]]
) -> dict[str, dict[int, tuple[Sequence[Encoded], Tensor]]]:
    """Gradients stay on, because without them the encoder would batch, and so drop out, differently."""
    found: dict[str, dict[int, tuple[Sequence[Encoded], Tensor]]] = {name: {} for name in tasks}
    for index, items in enumerate(map(by_task, parts)):
        if present := items.keys() & tasks:
            outputs = {name: own.detach() for name, own in outputs_of(index).items()}
            for name in present:
                found[name][index] = items[name], outputs[name]
    return found


def _all_reduce_gradients(model: MultiTaskModel, losses: TaskLosses) -> Tensor:
    """Sum the losses, and whatever gradients any process holds in `grad`, in one message."""
    stacked = torch.stack(list(losses.values()))
    if distributed.world_size() == 1:
        return stacked
    everything = list(model.parameters())
    held = distributed.all_reduce_max([parameter.grad is not None for parameter in everything])
    parameters = [parameter for parameter, somewhere in zip(everything, held, strict=True) if somewhere]
    size = sum(parameter.numel() for parameter in parameters)
    message = stacked.new_empty(size + len(stacked))
    message[size:] = stacked
    _flatten_gradients(parameters, message[:size])
    distributed.all_reduce_sum(message)
    _unflatten_gradients(parameters, message[:size], [True] * len(parameters))
    return message[size:].clone()


def _flatten_gradients(parameters: Sequence[nn.Parameter], flat: Tensor) -> None:
    if parameters:
        torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters], out=flat)
    for parameter in parameters:
        parameter.grad = None


def _unflatten_gradients(parameters: Sequence[nn.Parameter], flat: Tensor, reached: Sequence[float]) -> None:
    parts = flat.split([parameter.numel() for parameter in parameters])
    for parameter, gradient, has_one in zip(parameters, parts, reached, strict=True):
        parameter.grad = gradient.view_as(parameter) if has_one else None


def _gram(rows: Tensor) -> Tensor:
    """Dot products in pieces: one fp32 sum over a hundred million terms would lose the small ones."""
    size = 1 << 14
    whole = rows.shape[1] // size * size
    pieces, rest = rows[:, :whole].unflatten(1, (whole // size, size)).transpose(0, 1), rows[:, whole:]
    return (pieces @ pieces.mT).sum(0) + rest @ rest.T
