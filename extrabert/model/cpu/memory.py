"""glibc hands large freed blocks back to the system, and the page faults can take a quarter of a forward pass."""

import ctypes
import os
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


def trim_heap_now_and_then(values: int) -> None:
    """oneDNN's cached kernels fragment the heap, and without trimming the gaps would exceed a gigabyte."""
    _counts["values since trim"] += values
    if _libc and _counts["values since trim"] >= _VALUES_BETWEEN_TRIMS and not _counts["runs training"]:
        _counts["values since trim"] = 0
        _libc.malloc_trim(0)


@contextmanager
def keeping_all_freed_memory(device: torch.device) -> Iterator[None]:
    """Each training step on a CPU frees gigabytes that the next needs again. They go back to the system at the end.

    glibc cannot report its settings, so they could not be put back. Where they are the user's own, none is changed.
    """
    if _libc is None or device.type != "cpu" or not (_counts["runs training"] or _has_default_settings(_libc)):
        yield
        return
    _libc.mallopt(_MMAP_MAX, 0)
    _libc.mallopt(_TRIM_THRESHOLD, -1)
    _counts["runs training"] += 1
    try:
        yield
    finally:
        _counts["runs training"] -= 1
        if not _counts["runs training"]:
            _libc.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX)
            # The limits that glibc's defaults reach by themselves, as they do in `keep_freed_memory`.
            _libc.mallopt(_MMAP_THRESHOLD, _LAYER_BYTES)
            _libc.mallopt(_TRIM_THRESHOLD, 2 * _LAYER_BYTES)
            _libc.malloc_trim(0)


def _has_default_settings(libc: ctypes.CDLL) -> bool:
    """After `keep_freed_memory`, the defaults take a layer's size from the heap, and mmap a larger block."""
    settings = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_")
    if any(name in os.environ for name in settings) or "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", ""):
        return False
    keep_freed_memory()
    return not _is_mmapped(libc, _LAYER_BYTES - 100_000) and _is_mmapped(libc, 2 * _LAYER_BYTES)


def _is_mmapped(libc: ctypes.CDLL, size: int) -> bool:
    """Take untouched blocks of this size until the heap's gaps are used up, and see where the next one comes from."""
    libc.mallinfo.restype = _MallocInfo
    before, blocks = libc.mallinfo(), list[torch.Tensor]()
    while (now := libc.mallinfo()).hblks <= before.hblks and now.arena == before.arena and len(blocks) < 64:
        blocks.append(torch.empty(size, dtype=torch.uint8, device="cpu"))
    return now.hblks > before.hblks


class _MallocInfo(ctypes.Structure):
    """`arena` is the heap's size, and `hblks` counts the mmapped blocks."""

    _fields_ = (
        ("arena", ctypes.c_int),
        ("free_lists", ctypes.c_int * 2),
        ("hblks", ctypes.c_int),
        ("rest", ctypes.c_int * 6),
    )
