"""Train and eval mode. They belong to a module, so no thread may switch one that another thread is training."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from torch import nn

from extrabert.errors import require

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


def set_mode(modules: Sequence[nn.Module], *, training: bool) -> None:
    _require_no_other_thread(modules)
    for module in modules:
        if module.training != training:
            module.train(training)


def _require_no_other_thread(modules: Iterable[nn.Module]) -> None:
    this_thread = threading.get_ident()
    require(
        all(_TRAINING_THREAD.get(module, this_thread) == this_thread for module in modules),
        "Another thread is training these weights in place. Wait for it, or use eb.train, which works on a copy.",
    )
