"""Attention over packed tokens: the only code that sees where one sequence ends and the next begins.

An `Attention` is planned once for a batch, from the sequences' lengths, and serves many layers. It takes Q, K and V as
one tensor of shape (tokens, 3, heads, head size). When it is planned for fewer queries, it takes K and V as
(tokens, 2, heads, head size), and Q apart as (queries, heads, head size). It returns a row for each query.
With a `reach`, which needs all queries, a token sees only those at most that far from it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extrabert.model.block_attention import attend_in_block, attend_on_accelerator
from extrabert.model.hardware import HOST, to_device

Lengths = NDArray[np.int64]
# CUDA's attention kernels launch a row of their grid for each head of each sequence.
_MOST_GRID_ROWS = 65535


class FlashAttention:
    """CUDA's variable-length kernel, which reads the packed rows where they lie."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device, queries: Lengths | None = None) -> None:
        both = (lengths if queries is None else queries, lengths)
        self.offsets = [to_device(np.append(0, counts.cumsum()).astype(np.int32), device) for counts in both]
        self.longest = [int(counts.max()) for counts in both]

    def __call__(
        self, fused: Tensor, dropout_rate: float, query: Tensor | None = None, reach: int | None = None
    ) -> Tensor:
        parts = fused.unbind(1) if query is None else (query, *fused.unbind(1))
        # The public `varlen_attn` calls this operator too, but with dropout fixed at zero.
        flash = torch.ops.aten._flash_attention_forward.default
        window = {"window_size_left": reach, "window_size_right": reach}
        return flash(*parts, *self.offsets, *self.longest, dropout_rate, False, False, **window)[0]


class PaddedAttention:
    """For a CPU: sequences of similar length are gathered into small padded blocks, with a matrix for each head."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device, queries: Lengths | None = None) -> None:
        groups = list(_similar_lengths(lengths, 96, len(lengths)))
        self.fused = _Blocks(lengths, groups, 3 if queries is None else 2, heads, device)
        self.query = _Blocks(lengths if queries is None else queries, groups, 1, heads, device)
        self.biases = [None if real.all() else to_device(_bias(real, heads), device) for real in self.fused.real]

    def __call__(
        self, fused: Tensor, dropout_rate: float, query: Tensor | None = None, reach: int | None = None
    ) -> Tensor:
        parts = self.fused.gather(fused) if query is None else [*self.query.gather(query), *self.fused.gather(fused)]
        blocks = zip(*parts, self.biases, strict=True)
        outputs = [attend_in_block(q, k, v, bias, dropout_rate, reach) for q, k, v, bias in blocks]
        return self.query.scatter(outputs).unflatten(0, (-1, fused.shape[2]))


class AcceleratorAttention:
    """For a GPU: a few large padded blocks. Fused kernels read any layout, so the host plans only where tokens go."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device, queries: Lengths | None = None) -> None:
        groups = list(_similar_lengths(lengths, 4096, _MOST_GRID_ROWS // heads))
        self.fused = _Blocks(lengths, groups, 1, 1, device)
        self.query = self.fused if queries is None else _Blocks(queries, groups, 1, 1, device)
        self.biases = [None if real.all() else to_device(_bias(real, 1)[:, None], device) for real in self.fused.real]

    def __call__(
        self, fused: Tensor, dropout_rate: float, query: Tensor | None = None, reach: int | None = None
    ) -> Tensor:
        heads = fused.shape[2:]
        [blocks] = self.fused.gather(fused.flatten(1))
        parts = [block.unflatten(2, (-1, *heads)).permute(2, 0, 3, 1, 4).unbind() for block in blocks]
        if query is not None:
            [blocks] = self.query.gather(query.flatten(1))
            parts = [(q.unflatten(2, heads).transpose(1, 2), *kv) for q, kv in zip(blocks, parts, strict=True)]
        outputs = [
            attend_on_accelerator(q, k, v, bias, dropout_rate, reach).transpose(1, 2)
            for (q, k, v), bias in zip(parts, self.biases, strict=True)
        ]
        return self.query.scatter(outputs)


def attend_alone(fused: Tensor, dropout_rate: float, query: Tensor | None = None, reach: int | None = None) -> Tensor:
    """A single sequence is its own block, which spares a server's one request all planning and copying."""
    *own_query, key, value = fused.permute(1, 2, 0, 3)
    query = own_query[0] if query is None else query.transpose(0, 1)
    return attend_in_block(query, key, value, None, dropout_rate, reach).transpose(0, 1)


Attention = Callable[..., Tensor]


def plan_attention(
    lengths: Lengths, heads: int, device: torch.device, queries: Lengths | None = None, *, flash: bool
) -> Attention:
    if flash:
        return FlashAttention(lengths, heads, device, queries)
    if device != HOST:
        return AcceleratorAttention(lengths, heads, device, queries)
    return attend_alone if len(lengths) == 1 else PaddedAttention(lengths, heads, device, queries)


def _bias(real: NDArray[np.bool_], heads: int) -> NDArray[np.float32]:
    return np.where(real, 0, -np.inf).astype(np.float32).repeat(heads, 0)[:, None]


def _similar_lengths(lengths: Lengths, spare_tokens: int, most: int) -> Iterator[Lengths]:
    """Group sequences, longest first. A group ends when its padding costs more than another block would."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        padding = (lengths[order[0]] - lengths[order]).cumsum()
        size = min(int(np.searchsorted(padding, spare_tokens, side="right")), most)
        yield order[:size]
        order = order[size:]


class _Blocks:
    """Moves vectors between packed (rows, parts, heads, size) and a (sequences * heads, length, size) block per group.

    It moves single heads' vectors, so that one copy gives the very layout that the matrix products want.
    """

    def __init__(self, lengths: Lengths, groups: list[Lengths], parts: int, heads: int, device: torch.device) -> None:
        starts = lengths.cumsum() - lengths
        self.real = [np.arange(max(lengths[group].max(), 1)) < lengths[group, None] for group in groups]
        self.shapes = [(len(real) * heads, real.shape[1]) for real in self.real] * parts
        first_part = [
            np.where(real, starts[group, None] + np.arange(real.shape[1]), -1)[:, None] * (parts * heads)
            + np.arange(heads)[:, None]
            for group, real in zip(groups, self.real, strict=True)
        ]
        # For each slot of the blocks, the packed vector that fills it. Padding is negative, and borrows vector 0.
        sources = (np.concatenate(first_part, axis=None) + heads * np.arange(parts)[:, None]).ravel()
        filled = np.flatnonzero(sources >= 0)
        slots = np.empty_like(filled)
        slots[sources[filled]] = filled
        self.sources, self.slots = to_device(sources.clip(min=0), device), to_device(slots, device)
        self.padding = to_device(np.flatnonzero(sources < 0), device)

    def gather(self, packed: Tensor) -> list[Sequence[Tensor]]:
        """For each part, its blocks."""
        flat = _reorder(packed.flatten(0, -2), self.sources, self.slots, None)
        pieces = flat.split([rows * length for rows, length in self.shapes]) if len(self.shapes) > 1 else [flat]
        blocks = [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.shapes, strict=True)]
        return [blocks[start : start + len(self.real)] for start in range(0, len(blocks), len(self.real))]

    def scatter(self, blocks: Sequence[Tensor]) -> Tensor:
        rows = [block.flatten(0, 1) for block in blocks]
        return _reorder(torch.cat(rows) if len(rows) > 1 else rows[0], self.slots, self.sources, self.padding)


class _Reorder(torch.autograd.Function):
    """`index_select` whose backward pass is one too, instead of a zero fill and a slow scattered sum.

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
