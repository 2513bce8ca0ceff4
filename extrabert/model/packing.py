"""Sequences laid end to end with no padding: the only layout that the encoder knows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from extrabert.model.attention import Attention, BlockAttention, Lengths
from extrabert.model.hardware import to_device
from extrabert.tokenization.batching import Layout
from extrabert.tokenization.tokens import Tokens


@dataclass(frozen=True)
class PackedBatch:
    """`ids`, `segments` and `positions` have a value for each token.

    Attributes:
        output_tokens: The tokens that heads read, span after span.
        spans: How many spans are wanted. Any more belong to a filler.
        longest: The length of the longest sequence.
        attention_bias: MPNet's, which every layer adds to its attention scores.
        start: Where the lower layers' result is cached: their number, and each token's state after them.
        rotary_factors: ModernBERT's, cached for the layers that share them.
    """

    ids: Tensor
    segments: Tensor
    positions: Tensor
    attention: Attention
    output_tokens: Tensor
    span_of_row: Tensor
    span_lengths: Tensor
    spans: int
    longest: int
    attention_bias: Tensor | None = None
    start: tuple[int, Tensor] | None = None
    rotary_factors: dict[float, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def attend(self, qkv: Tensor, dropout_rate: float, window: int | None, only_outputs: bool) -> Tensor:
        """Attention's result for every token, or only for `output_tokens`."""
        attended = self.attention(qkv, dropout_rate, window, self.attention_bias)
        return attended.index_select(0, self.output_tokens) if only_outputs else attended

    def pool(self, rows: Tensor) -> Tensor:
        """Average the vectors of each span's tokens."""
        if len(rows) == len(self.span_lengths):
            return rows[: self.spans]
        sums = rows.new_zeros(len(self.span_lengths), rows.shape[1]).index_add(0, self.span_of_row, rows)
        return (sums / self.span_lengths[:, None])[: self.spans]


def pack(
    sequences: Sequence[Tokens],
    heads: int,
    device: torch.device,
    plan_attention: Callable[[Lengths, int, torch.device], Attention] = BlockAttention,
    filler: Tokens | None = None,
) -> PackedBatch:
    """Build a batch on the host, so that the device is never asked for a size. A `filler` gives no output."""
    wanted_spans, wanted_tokens = sum(len(tokens.spans) for tokens in sequences), sum(map(len, sequences))
    sequences = sequences if filler is None else [*sequences, filler]
    layout = Layout.of(sequences)
    layout.positions[wanted_tokens:] = 0
    return PackedBatch(
        ids=to_device(layout.ids, device),
        segments=to_device(layout.segments, device),
        positions=to_device(layout.positions, device),
        attention=plan_attention(layout.lengths, heads, device),
        output_tokens=to_device(layout.output_tokens, device),
        span_of_row=to_device(layout.span_of_row, device),
        span_lengths=to_device(layout.span_lengths, device),
        spans=wanted_spans,
        longest=int(layout.lengths.max()),
    )
