"""The one place that chooses a device and a precision, and knows what each device can do."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from extrabert import distributed
from extrabert.errors import InputError, require, require_choice

PRECISIONS = ("fp32", "bf16", "fp16", "int8")
CPU = torch.device("cpu")


def choose_device(device: str | torch.device, precision: str = "auto") -> torch.device:
    """Check that the device exists and supports the precision."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() and precision != "int8" else "cpu"
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise InputError(f"Unknown device {device!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.") from error
    if chosen.type == "cuda":
        if chosen.index is None and (local_rank := distributed.local_rank()) is not None:
            chosen = torch.device("cuda", local_rank)
        count = torch.cuda.device_count()
        require(
            (chosen.index or 0) < count,
            f"No device {chosen}: torch sees {count} GPUs. Use device='auto', and at most one process for each GPU.",
        )
    elif chosen.type != "cpu":
        accelerator = getattr(torch, chosen.type, None)
        require(
            hasattr(accelerator, "is_available") and torch.get_device_module(chosen).is_available(),
            f"torch finds no {chosen.type} device here. Use device='auto'.",
        )
    choose_precision(precision, chosen)
    return chosen


def describe(device: torch.device, precision: str) -> str:
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
    text = f"Running on {'the CPU' if device == CPU else name}, in {precision}."
    if device == CPU and not torch.cuda.is_available() and shutil.which("nvidia-smi"):
        text += " This machine has NVIDIA's driver, but torch sees no GPU. To use one, install torch's CUDA build."
    return text


def choose_precision(precision: str, device: torch.device) -> str:
    require_choice("precision", precision, ["auto", *PRECISIONS])
    require(
        precision != "int8" or (device == CPU and has_int8()),
        "int8 needs an x86 CPU, and a torch with oneDNN's int8 kernels. Use device='cpu', or else precision='auto'.",
    )
    if precision != "auto":
        return precision
    if has_native_bf16(device):
        return "bf16"
    # Volta and Turing, such as the V100 and the T4, have tensor cores for fp16 alone.
    return "fp16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"


def activation_type(precision: str) -> torch.dtype:
    """With int8, each matmul quantises its own inputs, and the rest runs as it would by default."""
    if precision == "int8":
        precision = choose_precision("auto", CPU)
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]


@cache
def has_onednn() -> bool:
    """Its linear operators are private. Where a release of torch lacks one, `functional.linear` serves."""
    return (
        torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, name) for name in ("_linear_pointwise", "_reorder_linear_weight"))
    )


def has_int8() -> bool:
    return has_onednn() and all(hasattr(torch.ops.onednn, name) for name in ("qlinear_prepack", "qlinear_pointwise"))


@cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_vnni() -> bool:
    return _cpu_has("avx512_vnni")


def has_flash_attention(device: torch.device, precision: str, head_size: int) -> bool:
    return (
        _is_ampere_or_newer(device)
        and torch.backends.cuda.is_flash_attention_available()
        and hasattr(torch.ops.aten, "_flash_attention_forward")
        and precision != "fp32"
        and head_size % 8 == 0
        and head_size <= 128
    )


def tokens_per_prediction_pass(device: torch.device, precision: str) -> int:
    """A CPU is fastest while activations stay in its cache; a GPU needs many rows to be busy."""
    return 32768 if device != CPU else 1024 if precision == "int8" else 2048


def activation_bytes(device: torch.device) -> int:
    """The memory that one micro-batch may fill with activations."""
    return torch.cuda.get_device_properties(device).total_memory // 3 if device.type == "cuda" else 4_500_000_000


def to_device(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy host values. Only CUDA has read them by the time that a non-blocking copy returns, so only it gets one."""
    return torch.from_numpy(np.asarray(values)).to(device, non_blocking=device.type == "cuda")


def weights_on_host(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """A copy that later training does not change."""
    return {name: tensor.to(CPU, copy=True) for name, tensor in module.state_dict().items()}


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Make torch's random numbers inside the block a function of `key`, and give the caller's state back after it."""
    seed = int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0])
    generators = [_accessors(place) for place in {CPU, device}]
    states = [get_state() for get_state, _, _ in generators]
    for _, _, manual_seed in generators:
        manual_seed(seed)
    try:
        yield
    finally:
        for (_, set_state, _), state in zip(generators, states, strict=True):
            set_state(state)


def _accessors(device: torch.device) -> tuple[Callable[..., Any], ...]:
    """The functions that get, set and seed the state of a device's random numbers."""
    if device.type not in ("cpu", "cuda"):
        module = torch.get_device_module(device)
        return module.get_rng_state, module.set_rng_state, module.manual_seed
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    return generator.get_state, generator.set_state, generator.manual_seed


def has_native_bf16(device: torch.device) -> bool:
    # Emulated bf16 works on any CPU, but tens of times slower than fp32.
    if device == CPU:
        return _cpu_has("avx512_bf16")
    return _is_ampere_or_newer(device)


def fused_adamw_can_skip(device: torch.device) -> bool:
    """Whether the fused kernel obeys `grad_scale` and `found_inf`. On Apple's GPUs it has long ignored both."""
    return device.type != "mps"


@cache
def _cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


def _is_ampere_or_newer(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
