"""Attention within one block: (sequences * heads, length, head size) on a CPU, and with those two apart on a GPU.

A `bias` with one row for all queries hides the keys that are padding. A block without padding needs none.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from extrabert.model.dropout import dropout

OUT_OF_SIGHT = -3e4
_LONGEST_UNFUSED = 512
_FEW_SCORES = 100_000
# Far enough from the ends of bf16's range that no weight or product that counts is lost.
_SAFE_SUM = 2.0**80
# From the H100 on, torch prefers cuDNN, which takes 60 ms or more to plan each new shape. Packed batches have hundreds.
_KERNELS_WITHOUT_PLANNING = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_QUERIES_PER_ACCELERATOR_CALL = 1024


def attend_on_accelerator(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float, reach: int | None = None
) -> Tensor:
    if reach is not None and key.shape[-2] > reach + 1:
        size = _QUERIES_PER_ACCELERATOR_CALL
        return _attend_nearby(attend_on_accelerator, query, key, value, bias, dropout_rate, reach, size)
    with sdpa_kernel(_KERNELS_WITHOUT_PLANNING):
        mask = None if bias is None else bias.to(query.dtype)
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout_rate)


def attend_in_block(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float, reach: int | None = None
) -> Tensor:
    length = key.shape[1]
    if reach is not None and length > reach + 1:
        return _attend_nearby(attend_in_block, query, key, value, bias, dropout_rate, reach, max(2 * reach, 64))
    if query.dtype == torch.bfloat16 and query.shape[:2].numel() * length < _FEW_SCORES:
        # bf16 compiles a kernel for each new shape, which takes longer than a small block does in fp32.
        with torch.autocast("cpu", enabled=False):
            return attend_in_block(query.float(), key.float(), value.float(), bias, dropout_rate).to(query.dtype)
    # torch's fused CPU kernel has no dropout, and in bf16 it only pays once the scores outgrow the cache.
    if dropout_rate == 0 and (query.dtype != torch.bfloat16 or length > _LONGEST_UNFUSED):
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
    attend: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    dropout_rate: float,
    reach: int,
    size: int,
) -> Tensor:
    """`size` queries at a time, with only the keys in their reach, so that the cost is linear in the length."""
    length = key.shape[-2]
    if bias is None:
        bias = torch.zeros(*[1] * (key.ndim - 1), length, device=key.device)

    def within_reach(bias: Tensor, queries: int, first_query: int) -> Tensor:
        """Finite, because a query of padding may have no real key in reach, and would give NaN."""
        near = torch.ones(queries, bias.shape[-1], dtype=torch.bool, device=key.device)
        return bias.clamp(min=OUT_OF_SIGHT).where(
            near.triu_(first_query - reach).tril_(first_query + reach), OUT_OF_SIGHT
        )

    if length <= size:
        return attend(query, key, value, within_reach(bias, length, 0), dropout_rate)
    outputs = []
    for start, queries in zip(range(0, length, size), query.split(size, -2), strict=True):
        keys = slice(max(0, start - reach), start + size + reach)
        nearby = within_reach(bias[..., keys], queries.shape[-2], start - keys.start)
        outputs.append(attend(queries, key[..., keys, :], value[..., keys, :], nearby, dropout_rate))
    return torch.cat(outputs, -2)
