"""Try a custom head or task on a few examples, to report its mistakes before training."""

import numpy as np
import torch

from extrabert.errors import require
from extrabert.heads import TaskHead
from extrabert.model import hardware
from extrabert.model.modes import set_mode
from extrabert.multitask import MultiTaskModel
from extrabert.registry import is_built_in
from extrabert.tasks import Retrieval, Task
from extrabert.training.evaluation import DevSets
from extrabert.training.task_data import TaskData

_TRIED_ROWS = 32


def validate_task(model: MultiTaskModel, name: str, data: TaskData) -> None:
    task = data.task
    # Retrieval counts a repeated example once, so the checks below would mistake its loss.
    if _is_built_in(task) or isinstance(task, Retrieval):
        return
    item = task.augment(data.encoded_train[0], np.random.default_rng(0))
    if not item.count:
        return
    set_mode([model.encoder, *model.modules_of([name])], training=False)
    with hardware.seeded(model.encoder.device, 0):
        with torch.no_grad():
            once, twice = (model([{name: item}] * copies)[name] for copies in (1, 2))
        require(
            "build" in task.custom_methods or once.shape[-1] == getattr(task, "outputs", once.shape[-1]),
            f"Task {name!r}: its head gives {once.shape[-1]} numbers a row, not the {task.outputs} asked of build.",
        )
        # Copies, because a loss may change its outputs in place.
        one, two = (task.loss_of(o.requires_grad_().clone(), [item] * n) for n, o in [(1, once), (2, twice)])

    def grew(factor: int) -> bool:
        return bool(one.abs() > 1e-6 and torch.isclose(factor * one, two, rtol=1e-2, atol=0))

    require(
        one.numel() == two.numel() == 1 and not grew(1),
        f"Task {name!r}: loss must return the sum of the rows' losses. Use reduction='sum'.",
    )
    require(
        not grew(4),
        f"Task {name!r}: loss sets every output against every target. Give both one shape, as with outputs[:, 0].",
    )
    require(
        two.requires_grad or two == 0,
        f"Task {name!r}: loss has no gradient. Compute it from the outputs, without comparing or rounding them.",
    )
    data.compares_rows |= _compares_rows(model, name, data)


def validate_scores(model: MultiTaskModel, name: str, data: TaskData) -> None:
    """Refuse a score of unknown direction now, and not after the first epoch."""
    if data.dev and "score" in data.task.custom_methods:
        model.summarise({name: DevSets(model, {name: data}).evaluate()[name].scores})


@torch.no_grad()
def _compares_rows(model: MultiTaskModel, name: str, data: TaskData) -> bool:
    """Whether the loss of some examples differs from the sum of their halves' losses."""
    random = np.random.default_rng(0)
    chosen = random.permutation(len(data))[:_TRIED_ROWS].tolist()
    items = [data.task.augment(data.encoded_train[at], random) for at in chosen]
    halves = [[item for item in half if item.count] for half in (items[::2], items[1::2])]
    if not all(halves):
        return False
    with hardware.seeded(model.encoder.device, 0):
        outputs = [model([{name: item} for item in half])[name] for half in halves]
        together = data.task.loss_of(torch.cat(outputs), halves[0] + halves[1])
        apart = data.task.loss_of(outputs[0], halves[0]) + data.task.loss_of(outputs[1], halves[1])
    return not torch.isclose(together, apart, rtol=1e-4, atol=1e-6)


def _is_built_in(part: Task | TaskHead) -> bool:
    heads = [value for value in vars(part).values() if isinstance(value, TaskHead)]
    return is_built_in(type(part)) and all(map(_is_built_in, heads))
