"""Attention over packed tokens: the only code that sees where one sequence ends and the next begins.

An `Attention` is planned once for a batch, from its sequences' lengths, and serves every layer. It takes Q, K and V as
one tensor of shape (tokens, 3, heads, head size), a dropout rate, a window and a position bias, and returns (tokens,
heads, head size). With a window, a token attends only to those at most that far from it. A position bias has the shape
(heads, longest, longest), and is added to the scores.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from extrabert.model.hardware import to_device

Attention = Callable[..., Tensor]
Lengths = NDArray[np.int64]

# Finite, because a padding token may have no real token in its window, and -inf would then give NaN.
MASKED = -3e4
# CUDA's attention kernels launch a row of their grid for each head of each sequence.
_MAX_GRID_ROWS = 65535
# From the H100 on, torch prefers cuDNN, which takes 60 ms or more to plan each new shape. Packed batches have hundreds.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_QUERIES_PER_CALL = 1024


class BlockAttention:
    """Gathers sequences of similar length into a few padded blocks, and calls torch's attention on each."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device) -> None:
        groups = group_by_length(lengths, max_padding=4096, max_sequences=_MAX_GRID_ROWS // heads)
        self.blocks = Blocks(lengths, list(groups), device)

    def __call__(
        self, qkv: Tensor, dropout_rate: float, window: int | None = None, position_bias: Tensor | None = None
    ) -> Tensor:
        outputs = []
        for block, bias in zip(self.blocks.gather(qkv), self.blocks.biases, strict=True):
            parts = block.permute(2, 0, 3, 1, 4).unbind()
            bias = None if bias is None else bias[:, None]
            if position_bias is not None:
                own = position_bias[None, :, : block.shape[1], : block.shape[1]]
                bias = own.contiguous() if bias is None else bias + own
            outputs.append(in_window(_attend, parts, bias, dropout_rate, window, _QUERIES_PER_CALL).transpose(1, 2))
        return self.blocks.scatter(outputs)


class FlashAttention:
    """CUDA's variable-length kernel, which reads the packed tokens where they are. It takes no position bias."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device) -> None:
        self.offsets = to_device(np.cumulative_sum(lengths, dtype=np.int32, include_initial=True), device)
        self.longest = int(lengths.max())

    def __call__(
        self, qkv: Tensor, dropout_rate: float, window: int | None = None, position_bias: None = None
    ) -> Tensor:
        # The public `varlen_attn` calls this operator too, but with dropout fixed at zero.
        flash = torch.ops.aten._flash_attention_forward.default
        sizes = self.offsets, self.offsets, self.longest, self.longest
        return flash(
            *qkv.unbind(1), *sizes, dropout_rate, False, False, window_size_left=window, window_size_right=window
        )[0]


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_rate: float) -> Tensor:
    with sdpa_kernel(_BACKENDS):
        mask = None if bias is None else bias.to(query.dtype)
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout_rate)


def in_window(
    attend: Attention, qkv: Sequence[Tensor], bias: Tensor | None, dropout_rate: float, window: int | None, size: int
) -> Tensor:
    """Call `attend` on `size` queries at a time with only the keys near them, so the cost is linear in the length."""
    query, key, value = qkv
    length = key.shape[-2]
    if window is None or length <= window + 1:
        return attend(query, key, value, bias, dropout_rate)
    bias = torch.zeros(*[1] * (key.ndim - 1), length, device=key.device) if bias is None else bias.clamp(min=MASKED)

    def banded(bias: Tensor, queries: int, first_query: int) -> Tensor:
        near = torch.ones(queries, bias.shape[-1], dtype=torch.bool, device=key.device)
        return bias.where(near.triu_(first_query - window).tril_(first_query + window), MASKED)

    if length <= size:
        return attend(query, key, value, banded(bias, length, 0), dropout_rate)
    outputs = []
    for start, queries in zip(range(0, length, size), query.split(size, -2), strict=True):
        keys = slice(max(0, start - window), start + size + window)
        own_bias = banded(bias[..., keys], queries.shape[-2], start - keys.start)
        outputs.append(attend(queries, key[..., keys, :], value[..., keys, :], own_bias, dropout_rate))
    return torch.cat(outputs, -2)


def group_by_length(lengths: Lengths, max_padding: int, max_sequences: int | None = None) -> Iterator[Lengths]:
    """The sequences' indices, longest first. A group ends when its padding would cost more than another block."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        padding = (lengths[order[0]] - lengths[order[:max_sequences]]).cumsum()
        size = int(np.searchsorted(padding, max_padding, side="right"))
        yield order[:size]
        order = order[size:]


class Blocks:
    """Moves vectors between packed order and a padded (sequences * split, length, ...) block for each group.

    A token has `parts * split` vectors in a row, such as Q, K and V for each head. Each part gets blocks of its own.

    Attributes:
        biases: For each block, a (sequences * split, 1, length) mask of 0 and -inf, or None if it has no padding.
    """

    def __init__(
        self, lengths: Lengths, groups: list[Lengths], device: torch.device, parts: int = 1, split: int = 1
    ) -> None:
        starts = lengths.cumsum() - lengths
        real = [np.arange(lengths[group].max()) < lengths[group, None] for group in groups]
        tokens = [np.where(r, starts[g, None] + np.arange(r.shape[1]), -1) for g, r in zip(groups, real, strict=True)]
        # For each slot of the blocks, the packed vector that fills it. Padding is negative, and borrows vector 0.
        first_part = [block[:, None] * (parts * split) + np.arange(split)[:, None] for block in tokens]
        sources = (np.concatenate(first_part, axis=None) + split * np.arange(parts)[:, None]).ravel()
        filled = np.flatnonzero(sources >= 0)
        slots = np.empty_like(filled)
        slots[sources[filled]] = filled
        self.shapes = [(len(block) * split, block.shape[1]) for block in real] * parts
        self.sources, self.slots = to_device(sources.clip(min=0), device), to_device(slots, device)
        self.padding = to_device(np.flatnonzero(sources < 0), device)
        masks = (np.where(block, 0, -np.inf).astype(np.float32).repeat(split, 0)[:, None] for block in real)
        self.biases = [to_device(mask, device) if mask.any() else None for mask in masks]

    def gather(self, packed: Tensor) -> list[Tensor]:
        flat = _reorder(packed, self.sources, self.slots, None)
        pieces = flat.split([rows * length for rows, length in self.shapes]) if len(self.shapes) > 1 else [flat]
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def scatter(self, blocks: Sequence[Tensor]) -> Tensor:
        rows = [block.flatten(0, 1) for block in blocks]
        return _reorder(torch.cat(rows) if len(rows) > 1 else rows[0], self.slots, self.sources, self.padding)


class _Reorder(torch.autograd.Function):
    """`index_select` whose backward pass is another one, instead of a zero fill and a slow scattered sum.

    That is exact here: padding is masked as a key and dropped as a query, so no gradient comes from it or goes to it.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, order: Tensor, inverse: Tensor, unread: Tensor | None) -> Tensor:
        context.inverse, context.unread = inverse, unread
        return rows.index_select(0, order)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        moved = gradient.index_select(0, context.inverse)
        return moved if context.unread is None else moved.index_fill_(0, context.unread, 0), None, None, None


_reorder: Callable[..., Tensor] = _Reorder.apply
