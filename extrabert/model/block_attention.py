"""Attention within one block, of shape (sequences * heads, length, head size).

A `bias` of shape (sequences * heads, 1, length) hides the keys that are padding. A block without padding needs none.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from extrabert.model.dropout import dropout

OUT_OF_SIGHT = -3e4
_LONGEST_UNFUSED = 512
_FEW_SCORES = 100_000
# Far enough from the ends of bf16's range that no weight or product that counts is lost.
_SAFE_SUM = 2.0**80


def attend_in_block(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float, reach: int | None = None
) -> Tensor:
    length = key.shape[1]
    if reach is not None and length > reach + 1:
        return _attend_nearby(query, key, value, bias, dropout_rate, reach)
    if query.is_cpu and query.dtype == torch.bfloat16 and query.shape[:2].numel() * length < _FEW_SCORES:
        # bf16 compiles a kernel for each new shape, which takes longer than a small block does in fp32.
        with torch.autocast("cpu", enabled=False):
            return attend_in_block(query.float(), key.float(), value.float(), bias, dropout_rate).to(query.dtype)
    # torch's fused CPU kernel has no dropout, and in bf16 it only pays once the scores outgrow the cache.
    if not query.is_cpu or (dropout_rate == 0 and (query.dtype != torch.bfloat16 or length > _LONGEST_UNFUSED)):
        mask = None if bias is None else bias[None]
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], mask, dropout_rate)[0]
    if dropout_rate == 0 and not torch.is_grad_enabled():
        # Twice as quick as softmax, which first shifts each row in case it overflows. The sums show whether one did.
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
    return torch.baddbmm(bias.to(query.dtype), query, key.mT, alpha=scale)


def _attend_nearby(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float, reach: int
) -> Tensor:
    """A run of queries at a time, with only the keys in its reach, so that the cost is linear in the length."""
    places = torch.arange(key.shape[1], device=key.device)
    # Finite, because a query of padding may have no real key in reach, and would give NaN.
    bias = places.new_zeros(1, 1, len(places), dtype=torch.float32) if bias is None else bias.clamp(min=OUT_OF_SIGHT)
    outputs = []
    for start in range(0, len(places), size := max(2 * reach, 64)):
        queries, keys = slice(start, start + size), slice(max(0, start - reach), start + size + reach)
        nearby = bias[..., keys].masked_fill((places[queries, None] - places[keys]).abs() > reach, OUT_OF_SIGHT)
        outputs.append(attend_in_block(query[:, queries], key[:, keys], value[:, keys], nearby, dropout_rate))
    return torch.cat(outputs, 1)
