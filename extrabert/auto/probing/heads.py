"""One task's probe: the features that its output layer gets, and the fit that does best on rows that it left out."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, takewhile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from extrabert.auto.probing.linear_fit import PENALTIES, LinearFit, fit_path
from extrabert.data.example import chunked
from extrabert.model import hardware
from extrabert.model.modes import set_mode
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded, Task
from extrabert.tasks.rows import length_of, rows_by_group
from extrabert.tasks.task import joined_targets, joined_vectors, target_of
from extrabert.training.feature_cache import add_vectors
from extrabert.training.task_data import TaskData

# Past this, fitting would take longer than the fine-tuning that it is to shorten.
MAX_ROWS_TIMES_OUTPUTS = 20_000_000
_FIRST_BLOCK, _BLOCK = 128, 2048

Indices = NDArray[np.int64]
Fold = tuple[Indices, Indices]
"""The rows to fit on, and those to score."""


@dataclass(frozen=True)
class Probe:
    """One task's.

    Attributes:
        rows: How many training examples it was fitted to.
        outputs: For the dev examples or, under cross-validation, for each row from the fold that left it out.
        fold_fits: Under cross-validation, each fold's own fit.
    """

    fit: LinearFit
    rows: int
    outputs: Tensor | None
    fold_fits: Sequence[LinearFit] = ()


@dataclass(frozen=True)
class Features:
    """What a task's output layer gets for some training examples, and then for all its dev examples."""

    rows: Tensor
    targets: Tensor
    training_rows: int


def set_head(model: MultiTaskModel, name: str, fit: LinearFit) -> None:
    _output_layer(model, name).load_state_dict({"weight": fit.weight, "bias": fit.bias})


def read_features(
    model: MultiTaskModel, tasks: Mapping[str, TaskData], max_tokens: float, on_speed: Callable[[float, int], None]
) -> dict[str, Features]:
    """A text is read once for all its tasks. `on_speed` soon gets the seconds for a token, and their number."""
    train = {name: _sample(data, max_tokens) for name, data in tasks.items()}
    set_mode([model.encoder, *model.modules_of(tasks)], training=False)
    groups = rows_by_group({name: [*train[name], *data.encoded_dev] for name, data in tasks.items()})
    items: dict[str, list[Encoded]] = {}
    for rows in groups:
        started, ready = time.monotonic(), add_vectors(model, [rows[at] for at in range(min(len(rows), _FIRST_BLOCK))])
        if not items:
            seconds = (time.monotonic() - started) / sum(map(length_of, ready))
            on_speed(seconds, sum(length_of(row) for group in groups for row in group))
        for block in chunked(range(len(ready), len(rows)), _BLOCK):
            ready += add_vectors(model, [rows[at] for at in block])
        items |= rows.by_example(ready)

    def features(name: str, data: TaskData) -> Features:
        dev_targets = [np.asarray([target_of(data.task, example)]) for example in data.dev]
        targets = np.concatenate([joined_targets(train[name]), *dev_targets])
        return Features(_head_inputs(model, name, items[name]), torch.from_numpy(targets), len(train[name]))

    return {name: features(name, data) for name, data in tasks.items()}


def fit_probe(task: Task, features: Features, width: int, folds: Sequence[Fold] = ()) -> Probe:
    """The penalty is the one with the lowest loss on dev, or over the `folds`."""
    rows, targets = features.rows, features.targets
    training, dev = np.split(np.arange(len(rows)), [features.training_rows])

    def path(indices: Indices) -> Iterator[LinearFit]:
        return fit_path(rows[indices], targets[indices], task.loss, task.outputs, width)

    if not (folds or len(dev)):
        return Probe(list(path(training))[len(PENALTIES) // 2], len(training), None)
    parts = folds or [(training, dev)]
    scored = np.concatenate([held for _, held in parts])
    best_loss, steps = np.inf, 0
    for fits in zip(*(path(kept) for kept, _ in parts), strict=True):
        outputs = torch.cat([fit(rows[held]) for fit, (_, held) in zip(fits, parts, strict=True)])
        loss = float(task.loss(outputs, targets[scored]))
        if steps and not loss < best_loss:
            break
        best_loss, best_fits, best_outputs, steps = loss, fits, outputs[scored.argsort()], steps + 1
    if not folds:
        return Probe(best_fits[0], len(training), best_outputs)
    *_, fit = islice(path(training), steps)
    return Probe(fit, len(training), best_outputs, best_fits)


def _sample(data: TaskData, max_tokens: float) -> list[Encoded]:
    """All training examples, or as many as the limits allow, in their order."""
    items = data.encoded_train
    order = np.random.default_rng(0).permutation(len(items))[: MAX_ROWS_TIMES_OUTPUTS // data.task.outputs].tolist()
    count = sum(1 for _ in takewhile(lambda tokens: tokens <= max_tokens, accumulate(items[at].length for at in order)))
    return [items[at] for at in sorted(order[: max(1, count)])]


@torch.no_grad()
def _head_inputs(model: MultiTaskModel, name: str, items: Sequence[Encoded]) -> Tensor:
    """After the pooling of windows, and a siamese head's features."""
    seen: list[Tensor] = []
    with _output_layer(model, name).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].cpu())):
        for block in chunked(items):
            vectors = hardware.to_device(joined_vectors(block), model.encoder.device)
            model.apply_head(name, vectors, block)
    return torch.cat(seen)


def _output_layer(model: MultiTaskModel, name: str) -> nn.Module:
    *_, last = model.head(name).modules()
    return last
