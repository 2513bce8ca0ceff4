"""A trial of a user's own head or kind on one example, so that its mistakes are named before training."""

import numpy as np
import torch

from extrabert.errors import require
from extrabert.heads import TaskHead
from extrabert.model import hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Task
from extrabert.training.feed import Feed
from extrabert.training.step import loss_of


def rehearse(model: MultiTaskModel, name: str, feed: Feed) -> None:
    task = feed.task
    if _is_built_in(task):
        return
    item = task.augment(feed.encoded_train[0], np.random.default_rng(0))
    if not item.count:
        return
    with hardware.seeded(model.encoder.device, 0):
        with torch.no_grad():
            once, twice = (model.eval()({name: [item] * copies})[name] for copies in (1, 2))
        require(
            type(task).build is not Task.build or once.shape[-1] == task.outputs,
            f"Task {name!r}: its head gives {once.shape[-1]} numbers a row, not the {task.outputs} asked of build.",
        )
        # Copies, because a loss may change its outputs in place.
        one, two = (loss_of(task, o.requires_grad_().clone(), [item] * n) for n, o in [(1, once), (2, twice)])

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


def _is_built_in(part: Task | TaskHead) -> bool:
    heads = [value for value in vars(part).values() if isinstance(value, TaskHead)]
    return type(part).__module__.startswith("extrabert.") and all(map(_is_built_in, heads))
