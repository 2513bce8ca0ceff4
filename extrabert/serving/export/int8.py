"""A copy of an encoder whose graph has int8 weights, and quantises its activations as it runs.

BERT's activations have a few huge values, which leave the others almost no precision. Most are in the same dimensions
for every text, and move into the weights (SmoothQuant; Xiao et al. 2023). The rest are at a few tokens, such as [SEP],
in the input of each layer's last matmul, where each token therefore gets its own scale.
"""

import copy
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model import BertEncoder

# The share of a dimension's range, on a log scale, that moves from the activations into the weights.
_MIGRATION = 0.6
_LARGEST = 127
_PROSE = [
    "Where is my parcel? I ordered it on Monday.",
    "The plot drags, but the acting is wonderful!",
    ("Prices rose by 12% in Berlin, the bank said.", "Everything costs more"),
    "thanks",
]


class _Linear(nn.Module):
    """Only for export: in torch, its matmul returns zeros."""

    def __init__(self, linear: nn.Linear, inputs: Tensor, scales_each_token: bool) -> None:
        super().__init__()
        ranges, weight_ranges = inputs.abs().amax(0), linear.weight.abs().amax(0).clamp(min=1e-3)
        # A dimension that these texts left quiet may not be so for others.
        ranges = ranges.clamp(min=max(float(ranges.median()) / 2, 1e-3))
        smoothing = ranges**_MIGRATION / weight_ranges ** (1 - _MIGRATION)
        weight, scales = _quantise_rows(smoothed := linear.weight * smoothing, _sums_of_neighbours(smoothed))
        rounding = linear.weight - weight * scales[:, None] / smoothing
        bias = rounding @ inputs.mean(0) + (0 if linear.bias is None else linear.bias)
        self.weight, self.scales = nn.Buffer(weight.T.contiguous()), nn.Buffer(scales)
        self.factors, self.bias = nn.Buffer(1 / smoothing), nn.Buffer(bias)
        self.least_peak = float((inputs / smoothing).abs().amax(1).median()) / 4 + 1e-6 if scales_each_token else None

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows * self.factors
        if self.least_peak is None:
            return self._matmul(rows, self.bias)
        peaks = rows.amax(1, keepdim=True).clamp(min=self.least_peak)
        return self._matmul(rows / peaks, None) * peaks + self.bias

    def _matmul(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        inputs, shape = (rows, self.weight, self.scales, None, bias), (rows.shape[0], len(self.scales))
        operator = "com.microsoft::DynamicQuantizeMatMul"
        return torch.onnx.ops.symbolic(operator, inputs, dtype=rows.dtype, shape=shape, version=1)


class _Embedding(nn.Module):
    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        weight, scales = _quantise_rows(embedding.weight, embedding.weight)
        self.weight, self.scales = nn.Buffer(weight), nn.Buffer(scales[:, None])

    def forward(self, ids: Tensor) -> Tensor:
        return self.weight.index_select(0, ids).float() * self.scales.index_select(0, ids)


@torch.no_grad()
def quantised(encoder: BertEncoder) -> BertEncoder:
    """It needs none of the user's texts."""
    encoder = copy.deepcopy(encoder)
    linears = {name: module for name, module in encoder.layers.named_modules() if isinstance(module, nn.Linear)}
    inputs: dict[nn.Module, list[Tensor]] = defaultdict(list)
    with ExitStack() as hooks:
        for linear in linears.values():
            hooks.enter_context(linear.register_forward_pre_hook(lambda own, given: inputs[own].append(given[0])))
        encoder.read(encoder.tokenizer.encode(_sample_texts(encoder), read_all=True))
    for name, linear in linears.items():
        encoder.layers.set_submodule(name, _Linear(linear, torch.cat(inputs[linear]), name.endswith(".down")))
    encoder.embeddings.words = _Embedding(encoder.embeddings.words)
    return encoder


def _sums_of_neighbours(matrix: Tensor) -> Tensor:
    """Without VNNI, x86 adds two neighbouring products in 16 bits. So two weights of one sign must fit one byte.

    The engines' kernels that allow more take twice as long.
    """
    pairs = functional.pad(matrix, (0, matrix.shape[1] % 2)).unflatten(1, (-1, 2))
    return torch.maximum(pairs.relu().sum(2), (-pairs).relu().sum(2))


def _quantise_rows(matrix: Tensor, must_fit: Tensor) -> tuple[Tensor, Tensor]:
    scales = must_fit.abs().amax(1).clamp(min=1e-12) / _LARGEST
    return (matrix / scales[:, None]).round().to(torch.int8), scales


def _sample_texts(encoder: BertEncoder) -> list[Any]:
    """A little prose, and random tokens, which cover whatever languages the vocabulary has."""
    random, tokenizer = np.random.default_rng(0), encoder.tokenizer
    draws = (random.integers(tokenizer.vocab_size, size=length) for length in (5, 10, 20, 40, 80, 160))
    return [*_PROSE, *(tokenizer.backend.decode(ids.tolist()) for ids in draws)]
