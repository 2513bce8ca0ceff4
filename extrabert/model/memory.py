"""glibc hands large freed blocks back to the system, and faulting them in again can take a quarter of a pass."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LAYER_BYTES = 33_000_000
_NO_LIMIT = 2**31 - 1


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
    libc.mallopt(_MMAP_THRESHOLD, _NO_LIMIT)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The limits that `keep_freed_memory` leads to.
        libc.mallopt(_MMAP_THRESHOLD, _LAYER_BYTES)
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LAYER_BYTES)
        libc.malloc_trim(0)
