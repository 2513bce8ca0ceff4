"""The processes that `torchrun` starts, and what they tell each other. With one process, all of it does nothing."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from extrabert.errors import ExtrabertError

Value = TypeVar("Value")

_writes = {"round": 0, "count": 0}


def join(device: torch.device) -> None:
    """Connect to the other processes, unless there are none or the user's program has done so."""
    if _launched_together() and not _joined():
        if device.type != "cpu":
            torch.accelerator.set_device_index(device)
        dist.init_process_group(dist.Backend.default_device_backend_map[device.type])
        atexit.register(_leave)
    realign()


def realign() -> None:
    """Count writes afresh, at a point that all processes pass. The first may have made some alone."""
    _writes.update(round=_writes["round"] + 1, count=0)


def count() -> int:
    return dist.get_world_size() if _joined() else 1


def rank() -> int:
    if _joined():
        return dist.get_rank()
    return int(os.environ["RANK"]) if _launched_together() else 0


def local_rank() -> int | None:
    """This process's place on its machine, which is the number of its GPU."""
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


def is_first() -> bool:
    return rank() == 0


def add_up(tensor: Tensor) -> None:
    """Replace a tensor by its sum over the processes."""
    if count() > 1:
        with _needing_all():
            dist.all_reduce(tensor)


def copy_from_first(tensor: Tensor) -> None:
    if count() > 1:
        with _needing_all():
            dist.broadcast(tensor, 0)


def largest(values: Sequence[float]) -> list[float]:
    """Each value's maximum over the processes. It goes between the hosts, so it never waits for a GPU."""
    if count() == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64)
    with _needing_all():
        dist.all_reduce(tensor, dist.ReduceOp.MAX, _hosts(_world()))
    return tensor.tolist()


def gather(value: Value) -> list[Value]:
    """Every process's value, in the order of their ranks."""
    values = [value] * count()
    if count() > 1:
        with _needing_all():
            dist.all_gather_object(values, value, _hosts(_world()))
    return values


def write_once(write: Callable[[], object]) -> None:
    """Let only the first process write. Another that calls this waits until it has, and so may read the result.

    This is no barrier: a program that saves only on its first process does not hang.
    """
    if count() == 1:
        if is_first():
            write()
        return
    _writes["count"] += 1
    store, key = _world().get_group_store(), "extrabert/{round}/{count}".format(**_writes)
    if is_first():
        write()
        store.set(key, "written")
    else:
        with _needing_all():
            store.wait([key])


def _world() -> Any:
    return dist.group.WORLD


@lru_cache(maxsize=1)
def _hosts(world: Any) -> Any:
    return world if dist.get_backend(world) == "gloo" else dist.new_group(backend="gloo")


@contextmanager
def _needing_all() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ExtrabertError(
            f"Process {rank()} lost touch with another one. See that one's error, then resume the run. ({error})"
        ) from error


def _launched_together() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and "MASTER_ADDR" in os.environ


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def _leave() -> None:
    _hosts.cache_clear()
    if _joined():
        dist.destroy_process_group()
