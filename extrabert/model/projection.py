"""The encoder's linear layers, and the choice of their kernels on a CPU. Prediction keeps its forms of the weights."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model import hardware, products
from extrabert.model.config import ACTIVATIONS
from extrabert.model.products import Product

# Up to here, laying the weights out anew for each product is a large part of its cost.
_FEW_ROWS = 192
_LEAST_WEIGHTS_TO_LAY_OUT = 100_000


class Projection(nn.Linear):
    """`nn.Linear` and any `activation`. It can also give only its outputs from `start` to `stop`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, activation: str | None = None) -> None:
        super().__init__(inputs, outputs, bias)
        self.multiplier = Multiplier(activation)

    def forward(self, rows: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        return self.multiplier(rows, self.weight, self.bias, start, stop)


class Multiplier:
    """`functional.linear` by the quickest route, for one weight that is owned elsewhere."""

    def __init__(self, activation: str | None = None) -> None:
        self.activation = activation
        self.int8 = False
        self._kept: dict[Any, _Kept] = {}

    def __call__(
        self, rows: Tensor, weight: Tensor, bias: Tensor | None, start: int = 0, stop: int | None = None
    ) -> Tensor:
        is_small = weight.numel() < _LEAST_WEIGHTS_TO_LAY_OUT
        if start or stop:
            weight, bias = weight[start:stop], None if bias is None else bias[start:stop]
        if torch.compiler.is_compiling() or not (rows.is_cpu and len(rows)):
            return _activated(functional.linear(rows, weight, bias), self.activation)

        learning = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (rows, weight, bias))
        if learning:
            self._kept.clear()
        few_rows = len(rows) <= _FEW_ROWS
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else rows.dtype
        if dtype == torch.bfloat16 and not self.int8 and is_small and few_rows:
            # bf16 compiles and keeps a kernel for each new shape, which costs more than this product does in fp32.
            with torch.autocast("cpu", enabled=False):
                return _activated(functional.linear(rows.float(), weight, bias), self.activation).to(dtype)
        rows = rows.to(dtype)
        if self.int8 and not learning:
            return self._kept_product(weight, (start, stop), torch.int8)(rows, bias)
        if is_small or not _suits_onednn(dtype, few_rows=few_rows and not learning):
            return _activated(functional.linear(rows, weight, bias), self.activation)
        if learning:
            return _activated(products.linear(rows, weight.to(dtype), bias), self.activation)
        return self._kept_product(weight, (start, stop), dtype)(rows, bias)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be copied."""
        return vars(self) | {"_kept": {}}

    def _kept_product(self, weight: Tensor, part: tuple[int, int | None], dtype: torch.dtype) -> Product:
        version = 0 if weight.is_inference() else getattr(weight, "_version", 0)
        kept = self._kept.get((part, dtype))
        if kept is None or kept.version != version or not torch.equal(weight.take(kept.places), kept.values):
            weight = weight.detach()
            kept = self._kept[part, dtype] = _Kept.of(weight, version, _prepared(weight, dtype, self.activation))
        return kept.product


@dataclass(frozen=True)
class _Kept:
    """A change through `.data` is no new version, so one value of each row and column is remembered too."""

    product: Product
    version: int
    places: Tensor
    values: Tensor

    @classmethod
    def of(cls, weight: Tensor, version: int, product: Product) -> Self:
        (rows, columns), steps = weight.shape, torch.arange(max(weight.shape))
        places = steps % rows * columns + steps % columns
        return cls(product, version, places, weight.take(places))


def _prepared(weight: Tensor, dtype: torch.dtype, activation: str | None) -> Product:
    if activation == "gelu" and dtype != torch.int8:
        return products.laid_out(weight.to(dtype), gelu=True)
    product = products.in_int8(weight) if dtype == torch.int8 else products.laid_out(weight.to(dtype))
    return lambda rows, bias: _activated(product(rows, bias), activation)


def _activated(outputs: Tensor, activation: str | None) -> Tensor:
    return ACTIVATIONS[activation](outputs) if activation else outputs


def _suits_onednn(dtype: torch.dtype, *, few_rows: bool) -> bool:
    if not hardware.has_onednn():
        return False
    if dtype == torch.float32:
        # MKL, torch's own route, keeps up with AVX2. On AMD's processors it leaves AVX-512 unused.
        return few_rows or hardware.has_avx512()
    return dtype == torch.bfloat16 and hardware.has_native_bf16(hardware.HOST)
