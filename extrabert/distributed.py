"""Collective operations between the processes of `torchrun`. With one process, they do nothing."""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from extrabert.errors import ExtrabertError

_writes = {"round": 0, "count": 0}


def initialize(device: torch.device) -> None:
    """Connect to the other processes, unless there are none or the user's program has done so."""
    if _under_torchrun() and not _is_initialized():
        if device.type != "cpu":
            torch.accelerator.set_device_index(device)
        dist.init_process_group(dist.Backend.default_device_backend_map[device.type])
        atexit.register(_shut_down)
    reset_write_counter()


def reset_write_counter() -> None:
    """Call where all processes pass. Rank 0 may have written alone, so their counters can differ."""
    _writes.update(round=_writes["round"] + 1, count=0)


def world_size() -> int:
    return dist.get_world_size() if _is_initialized() else 1


def rank() -> int:
    if _is_initialized():
        return dist.get_rank()
    return int(os.environ["RANK"]) if _under_torchrun() else 0


def local_rank() -> int | None:
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


def is_main() -> bool:
    return rank() == 0


def all_reduce_sum(tensor: Tensor) -> None:
    if world_size() > 1:
        with _reporting_lost_peers():
            dist.all_reduce(tensor)


def broadcast(tensor: Tensor) -> None:
    if world_size() > 1:
        with _reporting_lost_peers():
            dist.broadcast(tensor, 0)


def all_reduce_max(values: Sequence[float]) -> list[float]:
    """It uses gloo on the CPU, so it never waits for a GPU."""
    if world_size() == 1:
        return list(values)
    tensor = torch.tensor(values, dtype=torch.float64)
    with _reporting_lost_peers():
        dist.all_reduce(tensor, dist.ReduceOp.MAX, _gloo_group(dist.group.WORLD))
    return tensor.tolist()


def all_gather[Value](value: Value) -> list[Value]:
    values = [value] * world_size()
    if world_size() > 1:
        with _reporting_lost_peers():
            dist.all_gather_object(values, value, _gloo_group(dist.group.WORLD))
    return values


def write_once(write: Callable[[], object]) -> None:
    """Write on rank 0 only. Other ranks wait for it, and so may read the result.

    This is not a barrier: a program that saves only on rank 0 does not hang.
    """
    if world_size() == 1:
        if is_main():
            write()
        return
    _writes["count"] += 1
    world: Any = dist.group.WORLD
    store, key = world.get_group_store(), "extrabert/{round}/{count}".format(**_writes)
    if is_main():
        write()
        store.set(key, "written")
    else:
        with _reporting_lost_peers():
            store.wait([key])


@lru_cache(maxsize=1)
def _gloo_group(world: Any) -> Any:
    return world if dist.get_backend(world) == "gloo" else dist.new_group(backend="gloo")


@contextmanager
def _reporting_lost_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ExtrabertError(
            f"Process {rank()} lost touch with another one. See that one's error, then resume the run. ({error})"
        ) from error


def _under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and "MASTER_ADDR" in os.environ


def _is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


def _shut_down() -> None:
    _gloo_group.cache_clear()
    if _is_initialized():
        dist.destroy_process_group()
