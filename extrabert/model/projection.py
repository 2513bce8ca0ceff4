"""The encoder's linear layers, and the choice of their kernels on a CPU. Prediction keeps its forms of the weights."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model import hardware, products
from extrabert.model.products import Product

# Up to here, laying the weights out anew for each product is a large part of its cost.
_FEW_ROWS = 192
_LEAST_WEIGHTS_TO_LAY_OUT = 100_000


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


class Projection(nn.Linear):
    """`nn.Linear`, which can also give only its outputs from `start` to `stop`."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.int8 = False
        self._kept: dict[Any, _Kept] = {}

    def forward(self, rows: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if start or stop:
            weight, bias = weight[start:stop], None if bias is None else bias[start:stop]
        if torch.compiler.is_compiling() or not (rows.is_cpu and len(rows)):
            return functional.linear(rows, weight, bias)

        learning = torch.is_grad_enabled() and any(part.requires_grad for part in (rows, *self.parameters()))
        if learning:
            self._kept.clear()
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else rows.dtype
        if dtype == torch.bfloat16 and not self.int8 and self._is_small and len(rows) <= _FEW_ROWS:
            # bf16 compiles and keeps a kernel for each new shape, which costs more than this product does in fp32.
            with torch.autocast("cpu", enabled=False):
                return functional.linear(rows.float(), weight, bias).to(dtype)
        rows, bias = rows.to(dtype), None if bias is None else bias.to(dtype)
        if self.int8 and not learning:
            return self._kept_product(weight, (start, stop), torch.int8)(rows, bias)
        if not self._suits_onednn(dtype, few_rows=len(rows) <= _FEW_ROWS and not learning):
            return functional.linear(rows, weight, bias)
        if learning:
            return products.linear(rows, weight.to(dtype), bias)
        return self._kept_product(weight, (start, stop), dtype)(rows, bias)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be copied."""
        return vars(self) | {"_kept": {}}

    @property
    def _is_small(self) -> bool:
        return self.in_features * self.out_features < _LEAST_WEIGHTS_TO_LAY_OUT

    def _suits_onednn(self, dtype: torch.dtype, *, few_rows: bool) -> bool:
        if not hardware.has_onednn() or self._is_small:
            return False
        if dtype == torch.float32:
            # MKL, torch's own route, keeps up with AVX2. On AMD's processors it leaves AVX-512 unused.
            return few_rows or hardware.has_avx512()
        return dtype == torch.bfloat16 and hardware.has_native_bf16(hardware.HOST)

    def _kept_product(self, weight: Tensor, part: tuple[int, int | None], dtype: torch.dtype) -> Product:
        version = 0 if self.weight.is_inference() else self.weight._version
        kept = self._kept.get((part, dtype))
        if kept is None or kept.version != version or not torch.equal(weight.take(kept.places), kept.values):
            weight = weight.detach()
            product = products.in_int8(weight) if dtype == torch.int8 else products.laid_out(weight.to(dtype))
            kept = self._kept[part, dtype] = _Kept.of(weight, version, product)
        return kept.product
