"""The encoder's linear layers, and the quicker forms of their weights that prediction on a CPU keeps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model import hardware

Product = Callable[[Tensor, Tensor | None], Tensor]

# Up to here, laying the weights out anew for each product is a large part of its cost.
_FEW_ROWS = 192
_LEAST_WEIGHTS_TO_LAY_OUT = 100_000
# Without VNNI, a CPU adds products in pairs that must fit in 16 bits. So weights get 7 bits, and activations 8.
_LARGEST_WEIGHT, _LARGEST_ACTIVATION, _ZERO = 63, 127, 128


@dataclass(frozen=True)
class _Kept:
    """A change through `.data` is no new version, so one value of each row and column is remembered too."""

    product: Product
    version: int
    places: Tensor
    values: Tensor

    @classmethod
    def of(cls, weight: Tensor, version: int, prepare: Callable[[Tensor], Product]) -> Self:
        (rows, columns), steps = weight.shape, torch.arange(max(weight.shape))
        places = steps % rows * columns + steps % columns
        return cls(prepare(weight), version, places, weight.take(places))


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
        if (prepare := self._quicker_form(rows)) is None:
            return functional.linear(rows, weight, bias)
        version = 0 if self.weight.is_inference() else self.weight._version
        kept = self._kept.get((prepare, start, stop))
        if kept is None or kept.version != version or not torch.equal(weight.take(kept.places), kept.values):
            kept = self._kept[prepare, start, stop] = _Kept.of(weight.detach(), version, prepare)
        return kept.product(rows, bias)

    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's tensors cannot be copied."""
        return vars(self) | {"_kept": {}}

    def _quicker_form(self, rows: Tensor) -> Callable[[Tensor], Product] | None:
        if torch.is_grad_enabled() and any(part.requires_grad for part in (rows, *self.parameters())):
            self._kept.clear()
            return None
        if not rows.is_cpu or torch.compiler.is_compiling() or not rows.shape[0]:
            return None
        if self.int8:
            return _in_int8
        if torch.is_autocast_enabled("cpu"):
            return _cast
        worth_it = len(rows) <= _FEW_ROWS and self.weight.numel() >= _LEAST_WEIGHTS_TO_LAY_OUT
        return _laid_out if worth_it and hardware.has_onednn() and rows.dtype == torch.float32 else None


def _cast(weight: Tensor) -> Product:
    """Autocast would convert every weight again for each pass."""
    narrow = weight.to(torch.get_autocast_dtype("cpu"))
    return lambda rows, bias: functional.linear(rows, narrow, bias)


def _laid_out(weight: Tensor) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return lambda rows, bias: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def _in_int8(weight: Tensor) -> Product:
    """Each output and each token has a scale of its own, so a text's answer does not depend on the other texts."""
    scales = _row_scales(weight, _LARGEST_WEIGHT)
    packed = torch.ops.onednn.qlinear_prepack((weight / scales).round().to(torch.int8), None)
    weight_arguments = packed, scales.flatten(), torch.zeros(len(weight), dtype=torch.long)

    def product(rows: Tensor, bias: Tensor | None) -> Tensor:
        steps = _row_scales(rows, _LARGEST_ACTIVATION)
        # The cast rounds down, so half a step is added first.
        levels = (rows * steps.reciprocal()).add_(_ZERO + 0.5).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, _ZERO, *weight_arguments, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return sums.mul_(steps) if bias is None else torch.addcmul(bias.detach(), sums, steps, out=sums)

    return product


def _row_scales(values: Tensor, largest: int) -> Tensor:
    # Two plain reductions are many times quicker than `abs().amax()` or `aminmax`.
    return torch.maximum(values.amax(1, True), -values.amin(1, True)).clamp_(min=1e-12) / largest
