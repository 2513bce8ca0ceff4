"""Train and eval mode, and dropout. No thread may switch a module that another thread is training."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakKeyDictionary

from torch import nn

from extrabert.errors import require
from extrabert.model.config import BertConfig

_TRAINING_THREAD = WeakKeyDictionary[nn.Module, int]()


@contextmanager
def trained_by_this_thread(modules: Sequence[nn.Module]) -> Iterator[None]:
    _require_no_other_thread(modules)
    _TRAINING_THREAD.update(dict.fromkeys(modules, threading.get_ident()))
    try:
        yield
    finally:
        for module in modules:
            _TRAINING_THREAD.pop(module, None)
            module.eval()


@contextmanager
def without_dropout(network: nn.Module) -> Iterator[None]:
    """Attention's rate is in each layer's config, and the others are in `nn.Dropout` modules."""
    before = {module: dict(vars(module)) for module in network.modules()}
    for module in before:
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif module is not network and isinstance(vars(module).get("config"), BertConfig):
            vars(module)["config"] = replace(vars(module)["config"], attention_probs_dropout_prob=0.0)
    try:
        yield
    finally:
        for module, attributes in before.items():
            vars(module).update({name: attributes[name] for name in ("p", "config") if name in attributes})


def set_mode(modules: Sequence[nn.Module], *, training: bool) -> None:
    _require_no_other_thread(modules)
    for module in modules:
        if module.training != training:
            module.train(training)


def another_thread_trains() -> bool:
    return bool(set(_TRAINING_THREAD.values()) - {threading.get_ident()})


def _require_no_other_thread(modules: Iterable[nn.Module]) -> None:
    this_thread = threading.get_ident()
    require(
        all(_TRAINING_THREAD.get(module, this_thread) == this_thread for module in modules),
        "Another thread is training these weights in place. Wait for it, or use eb.train, which works on a copy.",
    )
