"""Attention on a CPU: many small blocks with little padding, and batched matmuls where they beat the fused kernel."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from extrabert.model.attention import Attention, Blocks, Lengths, group_by_length, in_window
from extrabert.model.cpu.dropout import dropout
from extrabert.model.packing import PackedBatch

_LONGEST_UNFUSED = 512
_FEW_SCORES = 100_000
# Far enough from the ends of bf16's range that no weight or product that counts is lost.
_SAFE_SUM = 2.0**80


def plan_attention(lengths: Lengths, heads: int, device: torch.device) -> Attention:
    return _attend_to_one_sequence if len(lengths) == 1 else SmallBlockAttention(lengths, heads, device)


class SmallBlockAttention:
    """It moves single heads' vectors, so that one copy gives the layout that batched matmul wants."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device) -> None:
        groups = list(group_by_length(lengths, max_padding=96))
        self.inputs, self.outputs = (Blocks(lengths, groups, device, parts, heads) for parts in (3, 1))
        self.starts = torch.from_numpy(lengths.cumsum() - lengths)
        self.position_in_blocks = torch.from_numpy(np.concatenate(groups).argsort())

    def __call__(
        self, qkv: Tensor, dropout_rate: float, window: int | None = None, position_bias: Tensor | None = None
    ) -> Tensor:
        size = _chunk_size(window)
        outputs = [
            in_window(_attend, parts, _added(mask, position_bias, *parts[:2]), dropout_rate, window, size)
            for parts, mask in self.blocks(qkv)
        ]
        return self.outputs.scatter(outputs).unflatten(0, (-1, qkv.shape[2]))

    def blocks(self, qkv: Tensor) -> list[tuple[list[Tensor], Tensor | None]]:
        """Each block's query, key and value, and its padding mask."""
        parts, count = self.inputs.gather(qkv.flatten(0, 2)), len(self.inputs.biases)
        return [(parts[index::count], bias) for index, bias in enumerate(self.inputs.biases)]


class FirstTokenBatch(PackedBatch):
    """Its heads read only first tokens, such as [CLS]. So the last layer needs one query for each sequence."""

    def attend(self, qkv: Tensor, dropout_rate: float, window: int | None, only_outputs: bool) -> Tensor:
        plan = self.attention
        if not (only_outputs and window is None and isinstance(plan, SmallBlockAttention)):
            return super().attend(qkv, dropout_rate, window, only_outputs)
        blocks = ((query[:, :1], key, value, mask) for (query, key, value), mask in plan.blocks(qkv))
        firsts = torch.cat(
            [_attend(q, k, v, _added(m, self.attention_bias, q, k), dropout_rate) for q, k, v, m in blocks]
        )
        sequences = torch.searchsorted(plan.starts, self.output_tokens)
        return firsts.view(-1, *qkv.shape[2:]).index_select(0, plan.position_in_blocks[sequences])


def _attend_to_one_sequence(
    qkv: Tensor, dropout_rate: float, window: int | None = None, position_bias: Tensor | None = None
) -> Tensor:
    """A single request is its own block, and needs no planning or copying."""
    parts = qkv.permute(1, 2, 0, 3).unbind()
    return in_window(_attend, parts, position_bias, dropout_rate, window, _chunk_size(window)).transpose(0, 1)


def _added(mask: Tensor | None, position_bias: Tensor | None, query: Tensor, key: Tensor) -> Tensor | None:
    """A block's padding mask, plus the position bias for each of its sequences."""
    if position_bias is None:
        return mask
    bias = position_bias[:, : query.shape[1], : key.shape[1]].repeat(len(query) // len(position_bias), 1, 1)
    return bias if mask is None else bias + mask


def _chunk_size(window: int | None) -> int:
    return max(2 * (window or 0), 64)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float) -> Tensor:
    """On one block, of shape (sequences * heads, length, head size)."""
    length = key.shape[1]
    if query.dtype == torch.bfloat16 and query.shape[:2].numel() * length < _FEW_SCORES:
        # bf16 compiles a kernel for each new shape, which takes longer than a small block does in fp32.
        with torch.autocast("cpu", enabled=False):
            return _attend(query.float(), key.float(), value.float(), bias, dropout_rate).to(query.dtype)
    # torch's fused CPU kernel has no dropout, and in bf16 it only pays once the scores outgrow the cache.
    if dropout_rate == 0 and (query.dtype != torch.bfloat16 or length > _LONGEST_UNFUSED):
        mask = None if bias is None else bias[None]
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], mask)[0]
    if dropout_rate == 0 and not torch.is_grad_enabled():
        # Softmax first subtracts each row's maximum, in case it overflows. This skips that, and checks the sums.
        weights = _scores(query, key, bias, math.log2(math.e)).exp2_()
        sums = weights.sum(-1, keepdim=True)
        if sums.clamp(1 / _SAFE_SUM, _SAFE_SUM).equal(sums):
            return (weights @ value).div_(sums)
    # On short rows, softmax is several times quicker in fp32.
    weights = _scores(query, key, bias).softmax(-1, torch.float32 if length < 128 else None).to(value.dtype)
    return dropout(weights, dropout_rate) @ value


def _scores(query: Tensor, key: Tensor, bias: Tensor | None, factor: float = 1.0) -> Tensor:
    scale = factor * query.shape[-1] ** -0.5
    if bias is None:
        return torch.baddbmm(query.new_empty(()), query, key.mT, beta=0, alpha=scale)
    return torch.baddbmm(bias.to(query.dtype), query, key.mT, beta=factor, alpha=scale)
