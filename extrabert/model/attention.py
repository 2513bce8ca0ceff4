"""Attention over packed tokens: the only code that sees where one sequence ends and the next begins.

An `Attention` is planned once for a batch, from each sequence's number of queries and keys, and serves every layer.
It takes and returns tensors of shape (rows, heads, head size).
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from extrabert.model.dropout import dropout
from extrabert.model.hardware import HOST, to_device

Lengths = NDArray[np.int64]
Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class FlashAttention:
    """CUDA's variable-length kernel, which reads the packed rows where they lie."""

    def __init__(self, query_lengths: Lengths, key_lengths: Lengths, device: torch.device) -> None:
        both = (query_lengths, key_lengths)
        self.offsets = [to_device(np.append(0, lengths.cumsum()).astype(np.int32), device) for lengths in both]
        self.longest = [int(lengths.max()) for lengths in both]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_rate: float) -> Tensor:
        # The public `varlen_attn` calls this operator too, but with dropout fixed at zero.
        flash = torch.ops.aten._flash_attention_forward.default
        return flash(query, key, value, *self.offsets, *self.longest, dropout_rate, False, False)[0]


class PaddedAttention:
    """Portable attention: sequences of similar length are gathered into small padded blocks."""

    def __init__(self, query_lengths: Lengths, key_lengths: Lengths, device: torch.device) -> None:
        query_starts, key_starts = query_lengths.cumsum() - query_lengths, key_lengths.cumsum() - key_lengths
        groups = list(_similar_lengths(key_lengths, spare_tokens=128 if device == HOST else 4096))
        query_rows, is_query = zip(*(_block(query_starts[g], query_lengths[g]) for g in groups), strict=True)
        key_rows, is_key = zip(*(_block(key_starts[g], key_lengths[g]) for g in groups), strict=True)

        self.query_sizes = [rows.size for rows in query_rows]
        self.key_sizes = [rows.size for rows in key_rows]
        self.key_masks = [to_device(real[:, None, None, :], device) for real in is_key]
        flat_query_rows = np.concatenate(query_rows, axis=None)
        real_slots = np.flatnonzero(np.concatenate(is_query, axis=None))
        self.query_rows = to_device(flat_query_rows, device)
        self.key_rows = to_device(np.concatenate(key_rows, axis=None), device)
        self.slot_of_query = to_device(real_slots[flat_query_rows[real_slots].argsort()], device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_rate: float) -> Tensor:
        blocks = zip(
            self.key_masks,
            query.index_select(0, self.query_rows).split(self.query_sizes),
            key.index_select(0, self.key_rows).split(self.key_sizes),
            value.index_select(0, self.key_rows).split(self.key_sizes),
            strict=True,
        )
        outputs = []
        for mask, *rows in blocks:
            q, k, v = (part.unflatten(0, (len(mask), -1)).transpose(1, 2) for part in rows)
            outputs.append(_attend(q, k, v, mask, dropout_rate).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.slot_of_query)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout_rate: float) -> Tensor:
    if dropout_rate == 0 or not query.is_cpu:
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout_rate)
    # torch's fused CPU kernel has no dropout, and its fallback draws slow random numbers.
    scores = (query @ key.mT).mul_(query.shape[-1] ** -0.5).masked_fill_(~mask, -torch.inf)
    return dropout(scores.softmax(-1), dropout_rate) @ value


def _similar_lengths(lengths: Lengths, spare_tokens: int) -> Iterator[Lengths]:
    """Group sequences, longest first. A group ends when its padding costs more than another block would."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        padding = (lengths[order[0]] - lengths[order]).cumsum()
        size = np.searchsorted(padding, spare_tokens, side="right")
        yield order[:size]
        order = order[size:]


def _block(starts: Lengths, lengths: Lengths) -> tuple[Lengths, NDArray[np.bool_]]:
    """Each slot's packed row, and whether the slot is real. Padding slots borrow row 0."""
    places = np.arange(max(lengths.max(), 1))
    real = places < lengths[:, None]
    return np.where(real, starts[:, None] + places, 0), real
