"""A device that computes on the CPU, but is as strict as a GPU. Importing this registers it for the whole process.

It refuses mixed devices, float64, `.numpy()`, operators outside `aten`, and non-blocking copies, which corrupt
temporaries on Apple's GPUs. It counts operators, uploaded bytes and waits. It says nothing of speed or of kernels.
"""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "pretend"
COUNTS = Counter()
EVENTS = []
_RANDOM = torch.Generator()


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return _RANDOM.get_state()

    def set_rng_state(self, state, device=None):
        _RANDOM.set_state(state)

    def manual_seed(self, seed):
        _RANDOM.manual_seed(seed)

    def device(self, index):
        return torch.device("cpu")


_setup_privateuseone_for_python_backend(NAME, _Module())
DEVICE = torch.device(NAME, 0)


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.values_on_host = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return _run(operator, arguments, options or {})

    def __repr__(self):
        return f"OnDevice({self.values_on_host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Copy the tensor to the host first.")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return memo.setdefault(
            id(self), torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy
        )


class Strict(TorchDispatchMode):
    """Also sees the operators that make a tensor on the device out of none."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        return _run(operator, arguments, options or {})


def _run(operator, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    target = options.get("device")
    if not reads_device and not (target and target.type == NAME):
        return operator(*arguments, **options)
    is_copy = operator in (aten._to_copy.default, aten.copy_.default)
    to_host = (target and target.type == "cpu") or (is_copy and not target and not isinstance(arguments[0], OnDevice))
    _check(operator, arguments, options, tensors, is_copy)
    COUNTS["operators"] += not operator.is_view
    if to_host or _needs_a_value(operator, arguments):
        COUNTS["waits"] += 1
        EVENTS.append("wait")
    elif is_copy:
        COUNTS["bytes uploaded"] += sum(tensor.nbytes for tensor in tensors if not isinstance(tensor, OnDevice))

    unwrapped = tree_map(lambda leaf: leaf.values_on_host if isinstance(leaf, OnDevice) else leaf, (arguments, options))
    with torch.random.fork_rng([], enabled=(is_random := torch.Tag.nondeterministic_seeded in operator.tags)):
        if is_random:
            torch.set_rng_state(_RANDOM.get_state())
        results = operator(*unwrapped[0], **unwrapped[1] | ({"device": torch.device("cpu")} if target else {}))
        if is_random:
            _RANDOM.set_state(torch.get_rng_state())
    if to_host:
        return results
    results = tree_map(lambda leaf: OnDevice(leaf) if isinstance(leaf, torch.Tensor) else leaf, results)
    if results is None or not reads_device:
        return results
    return return_and_correct_aliasing(operator, arguments, options, results)


def _check(operator, arguments, options, tensors, is_copy):
    if operator.namespace != "aten":
        raise RuntimeError(f"The device has no {operator}.")
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.ndim]
    if on_host and len(on_host) < len(tensors) and not is_copy:
        raise RuntimeError(f"{operator} got tensors on the host and on the device.")
    if is_copy and on_host and (options.get("non_blocking") or True in [part is True for part in arguments]):
        raise RuntimeError("A non-blocking copy may read the host's values after they are gone.")


def _needs_a_value(operator, arguments):
    """Whether the host must know values to go on, as it must for `.item()` or for the size of a masked selection."""
    if operator in (aten.index.Tensor, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


def _cast_inputs(operator):
    def run(*arguments, **options):
        dtype = torch.get_autocast_dtype(NAME)
        with torch.autocast(NAME, enabled=False):
            cast = [a.to(dtype) if isinstance(a, torch.Tensor) and a.is_floating_point() else a for a in arguments]
            return operator(*cast, **options)

    return run


def _in_fp32(operator):
    def run(values, *arguments):
        with torch.autocast(NAME, enabled=False):
            return operator(values.float(), *arguments)

    return run


_KERNELS, _FALLBACK = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
# `torch.tensor(..., device=...)` turns dispatch modes off, and needs these.
for _operator in (aten.empty.memory_format, aten.empty_strided.default):
    _KERNELS.impl(_operator, lambda *a, _operator=_operator, **k: _run(_operator, a, k), "PrivateUse1")
_KERNELS.impl(
    "_copy_from",
    lambda source, target, non_blocking=False: _run(aten.copy_.default, (target, source), {}),
    "PrivateUse1",
)
# Autocast, as CUDA has it for the operators that the encoder uses.
_FALLBACK.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _operator in (aten.linear.default, aten.scaled_dot_product_attention.default):
    _KERNELS.impl(_operator, _cast_inputs(_operator), "AutocastPrivateUse1")
_KERNELS.impl(aten.layer_norm.default, _in_fp32(aten.layer_norm.default), "AutocastPrivateUse1")
