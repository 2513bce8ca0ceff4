"""Linear layers that call oneDNN directly. For prediction they cache their weights in the layout that it reads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model import hardware
from extrabert.model.cpu import onednn

_FEW_ROWS, _FEW_WEIGHTS = 192, 100_000


class CachedLinear(nn.Linear):
    """Computes what `nn.Linear` does, from the same parameters."""

    matmul: "CachedMatmul"

    def forward(self, rows: Tensor) -> Tensor:
        return self.matmul(rows, self.weight, self.bias)


class CachedMatmul:
    """`functional.linear` for one weight, which is owned elsewhere."""

    def __init__(self, *, int8: bool = False) -> None:
        self.int8 = int8
        self._cache: dict[torch.dtype, _Packed] = {}

    def __call__(self, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if torch.compiler.is_compiling() or not (rows.is_cpu and len(rows)):
            return functional.linear(rows, weight, bias)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else rows.dtype
        few_rows = len(rows) <= _FEW_ROWS
        if dtype == torch.bfloat16 and few_rows and weight.numel() < _FEW_WEIGHTS and not self.int8:
            # bf16 compiles and keeps a kernel for each new shape, which costs more than this matmul does in fp32.
            with torch.autocast("cpu", enabled=False):
                return functional.linear(rows.float(), weight, bias).to(dtype)
        if torch.is_grad_enabled() and any(part is not None and part.requires_grad for part in (rows, weight, bias)):
            self._cache.clear()
            if _onednn_is_faster(dtype, few_rows=False):
                return onednn.linear(rows.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))
        elif self.int8 or _onednn_is_faster(dtype, few_rows=few_rows):
            return self._packed(weight, torch.int8 if self.int8 else dtype)(rows.to(dtype), bias)
        return functional.linear(rows, weight, bias)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be copied."""
        return vars(self) | {"_cache": {}}

    def _packed(self, weight: Tensor, dtype: torch.dtype) -> onednn.Matmul:
        version = 0 if weight.is_inference() else getattr(weight, "_version", 0)
        cached, weight = self._cache.get(dtype), weight.detach()
        if cached is None or cached.version != version or not torch.equal(weight.take(cached.indices), cached.values):
            (rows, columns), steps = weight.shape, torch.arange(max(weight.shape))
            indices = steps % rows * columns + steps % columns
            matmul = onednn.quantised(weight) if dtype == torch.int8 else onednn.packed(weight.to(dtype))
            cached = self._cache[dtype] = _Packed(matmul, version, indices, weight.take(indices))
        return cached.matmul


@dataclass(frozen=True)
class _Packed:
    """A change through `.data`, as in a LoRA merge, keeps the version. So sampled `values` are compared too."""

    matmul: onednn.Matmul
    version: int
    indices: Tensor
    values: Tensor


def _onednn_is_faster(dtype: torch.dtype, *, few_rows: bool) -> bool:
    if not hardware.has_onednn():
        return False
    if dtype == torch.float32:
        # MKL keeps up with AVX2. On AMD's processors it leaves AVX-512 unused.
        return few_rows or hardware.has_avx512()
    return dtype == torch.bfloat16 and hardware.has_native_bf16(hardware.CPU)
