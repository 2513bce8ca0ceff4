"""The one place that chooses a device and a precision, and knows what each device can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from extrabert import processes
from extrabert.errors import InputError, require, require_choice

PRECISIONS = ("fp32", "bf16", "fp16", "int8")
HOST = torch.device("cpu")


def choose_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise InputError(f"Unknown device {device!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.") from error
    if chosen.type == "cuda":
        if chosen.index is None and (local_rank := processes.local_rank()) is not None:
            chosen = torch.device("cuda", local_rank)
        count = torch.cuda.device_count()
        require(
            (chosen.index or 0) < count,
            f"No device {chosen}: torch sees {count} GPUs. Use device='auto', and at most one process for each GPU.",
        )
    return chosen


def choose_precision(precision: str, device: torch.device) -> str:
    require_choice("precision", precision, ["auto", *PRECISIONS])
    require(
        precision != "int8" or (device == HOST and has_onednn()),
        "int8 runs on x86 CPUs only. Use device='cpu' on one, or else precision='auto'.",
    )
    if precision != "auto":
        return precision
    return "bf16" if has_native_bf16(device) else "fp32"


def activation_type(precision: str) -> torch.dtype:
    """With int8, each product rounds its own inputs, and the rest runs as it would by default."""
    if precision == "int8":
        precision = choose_precision("auto", HOST)
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]


@cache
def has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_vnni() -> bool:
    return has_avx512() and torch.cpu._is_vnni_supported()


def has_flash_attention(device: torch.device, precision: str, head_size: int) -> bool:
    return (
        _is_ampere_or_newer(device)
        and torch.backends.cuda.is_flash_attention_available()
        and precision != "fp32"
        and head_size % 8 == 0
        and head_size <= 128
    )


def tokens_per_prediction_pass(device: torch.device, precision: str) -> int:
    """A CPU is fastest while activations stay in its cache; a GPU needs many rows to be busy."""
    return 32768 if device != HOST else 1024 if precision == "int8" else 2048


def activation_bytes(device: torch.device) -> int:
    """The memory that one training pass may fill with activations."""
    return torch.cuda.get_device_properties(device).total_memory // 3 if device.type == "cuda" else 4_500_000_000


def to_device(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy host values without waiting for the device's queue."""
    return torch.from_numpy(np.asarray(values)).to(device, non_blocking=True)


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Make torch's random numbers inside the block a function of `key`, and give the caller's state back after it."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def has_native_bf16(device: torch.device) -> bool:
    # Emulated bf16 works on any CPU, but tens of times slower than fp32.
    if device == HOST:
        return torch.cpu._is_avx512_bf16_supported()
    return _is_ampere_or_newer(device)


def _is_ampere_or_newer(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
