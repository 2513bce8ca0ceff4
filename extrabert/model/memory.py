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


@cache
def keep_freed_memory() -> None:
    """glibc keeps twice the largest block under 32 MiB that it has freed. This one is never touched, so it is free."""
    torch.empty(_LAYER_BYTES, dtype=torch.uint8, device="cpu")


@contextmanager
def keeping_all_freed_memory() -> Iterator[None]:
    """Each training step frees gigabytes that the next one needs again. They go back to the system at the end."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
        # The limits that `keep_freed_memory` leads to.
        libc.mallopt(_MMAP_THRESHOLD, _LAYER_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LAYER_BYTES)
        libc.malloc_trim(0)
