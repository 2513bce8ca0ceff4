"""Matmuls through oneDNN, for x86 CPUs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from extrabert.model import hardware

Matmul = Callable[[Tensor, Tensor | None], Tensor]

# One less than a byte holds, because bf16 may round a scale down.
_LARGEST_ACTIVATION = 126
_ZERO = 128
_ROWS_WORTH_PACKING = 1024


def packed(weight: Tensor) -> Matmul:
    """With the weight in the order in which the kernel reads it."""
    reordered = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return lambda rows, bias: _matmul(rows, reordered, bias)


def quantised(weight: Tensor) -> Matmul:
    """Each output and each token has a scale of its own, so a text's answer does not depend on the other texts."""
    # Without VNNI, a CPU adds products in pairs that must fit in 16 bits.
    scales = _row_scales(weight, 127 if hardware.has_vnni() else 63)
    reordered = torch.ops.onednn.qlinear_prepack((weight / scales).round().to(torch.int8), None)
    weight_arguments = reordered, scales.flatten(), torch.zeros(len(weight), dtype=torch.long)

    def matmul(rows: Tensor, bias: Tensor | None) -> Tensor:
        steps = _row_scales(rows, _LARGEST_ACTIVATION)
        levels = (rows / steps).round_().to(torch.int8).view(torch.uint8).add_(_ZERO)
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, _ZERO, *weight_arguments, None, 1.0, 0, rows.dtype, "none", [], ""
        )
        return sums.mul_(steps) if bias is None else torch.addcmul(bias.detach().to(sums.dtype), sums, steps, out=sums)

    return matmul


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return packed(weight)(rows, bias) if len(rows) >= _ROWS_WORTH_PACKING else _matmul(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        rows, weight = context.saved_tensors
        of_rows, of_weight, of_bias = context.needs_input_grad
        # torch itself sends bf16 to oneDNN, but fp32 to MKL.
        matmul: Any = _matmul if gradient.dtype == torch.float32 else functional.linear
        return (
            matmul(gradient, weight.T) if of_rows else None,
            matmul(gradient.T, rows.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = _Linear.apply
"""`functional.linear` with its gradients, for a weight that changes between calls."""


def _matmul(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


def _row_scales(values: Tensor, largest: int) -> Tensor:
    # Positive floats sort as their bits do, and torch finds the largest integer many times more quickly.
    bits = values.abs().view(torch.int32 if values.dtype == torch.float32 else torch.int16)
    return bits.amax(1, True).view(values.dtype).clamp_(min=1e-12).div_(largest)
