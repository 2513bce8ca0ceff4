"""glibc hands large freed blocks back to the system, and faulting them in again can take a quarter of a pass."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_LAYER_BYTES = 33_000_000
_USUAL_MMAP_MAX = 65536
_VALUES_BETWEEN_TRIMS = 20_000_000

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_counts = {"values since trim": 0, "runs training": 0}


@cache
def keep_freed_memory() -> None:
    """glibc keeps twice the largest block under 32 MiB that it has freed. This one is never touched, so it is free."""
    torch.empty(_LAYER_BYTES, dtype=torch.uint8, device="cpu")


def give_back_gaps(values: int) -> None:
    """Count a pass's hidden values. oneDNN's kept kernels break up the heap, and the gaps would pass a gigabyte."""
    _counts["values since trim"] += values
    if _libc and _counts["values since trim"] >= _VALUES_BETWEEN_TRIMS and not _counts["runs training"]:
        _counts["values since trim"] = 0
        _libc.malloc_trim(0)


@contextmanager
def keeping_all_freed_memory() -> Iterator[None]:
    """Each training step frees gigabytes that the next one needs again. They go back to the system at the end."""
    if _libc is None:
        yield
        return
    _libc.mallopt(_MMAP_MAX, 0)
    _libc.mallopt(_TRIM_THRESHOLD, -1)
    _counts["runs training"] += 1
    try:
        yield
    finally:
        _counts["runs training"] -= 1
        _libc.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
        # The limits that `keep_freed_memory` leads to.
        _libc.mallopt(_MMAP_THRESHOLD, _LAYER_BYTES)
        _libc.mallopt(_TRIM_THRESHOLD, 2 * _LAYER_BYTES)
        _libc.malloc_trim(0)
