"""Sequences laid end to end with no padding: the only layout that the encoder knows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extrabert.model.attention import Attention, BlockAttention, Lengths
from extrabert.model.hardware import to_device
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
    lengths = np.array([len(tokens) for tokens in sequences])
    positions = _count_within(lengths)
    positions[wanted_tokens:] = 0
    segments = positions >= np.repeat([tokens.second_start for tokens in sequences], lengths)

    spans = np.array([span for tokens in sequences for span in tokens.spans], np.int64).reshape(-1, 2)
    span_lengths = spans[:, 1] - spans[:, 0]
    span_of_row = np.repeat(np.arange(len(spans)), span_lengths)
    sequence_of_row = np.repeat(np.arange(len(sequences)), [len(tokens.spans) for tokens in sequences])[span_of_row]
    output_tokens = (lengths.cumsum() - lengths)[sequence_of_row] + spans[span_of_row, 0] + _count_within(span_lengths)

    return PackedBatch(
        ids=to_device(np.concatenate([tokens.ids for tokens in sequences], dtype=np.int64), device),
        segments=to_device(segments.astype(np.int64), device),
        positions=to_device(positions, device),
        attention=plan_attention(lengths, heads, device),
        output_tokens=to_device(output_tokens, device),
        span_of_row=to_device(span_of_row, device),
        span_lengths=to_device(span_lengths, device),
        spans=wanted_spans,
        longest=int(lengths.max()),
    )


def deduplicate(sequences: Sequence[Tokens], groups: Sequence[int]) -> tuple[list[Tokens], list[int]]:
    """Merge equal sequences of the same group. Also return each given span's index among the merged ones' spans."""
    # Tasks that tokenized a text together hold the same object, and then there is nothing to compare or merge.
    place_of_object: dict[tuple[int, int], int] = {}
    objects = [
        place_of_object.setdefault(key, len(place_of_object)) for key in zip(groups, map(id, sequences), strict=True)
    ]
    if len(place_of_object) == len(set(groups)) and all(len(tokens.spans) == 1 for tokens in sequences):
        return list(dict(zip(objects, sequences, strict=True)).values()), objects
    keys = [(group, tokens.ids.tobytes(), tokens.second_start) for group, tokens in zip(groups, sequences, strict=True)]
    spans: dict[tuple[int, bytes, int], dict[tuple[int, int], None]] = {}
    for key, tokens in zip(keys, sequences, strict=True):
        spans.setdefault(key, {}).update(dict.fromkeys(tokens.spans))
    place_of = {read: place for place, read in enumerate((key, span) for key in spans for span in spans[key])}
    distinct = ((tokens, tuple(spans[key])) for key, tokens in dict(zip(keys, sequences, strict=True)).items())
    merged = [tokens if wanted == tokens.spans else replace(tokens, spans=wanted) for tokens, wanted in distinct]
    return merged, [place_of[key, span] for key, tokens in zip(keys, sequences, strict=True) for span in tokens.spans]


def batch_by_tokens(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group item indices, shortest first, into batches of at most `budget` tokens. A longer item gets its own."""
    members: list[int] = []
    used = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if members and used + lengths[index] > budget:
            yield members
            members, used = [], 0
        members.append(index)
        used += lengths[index]
    if members:
        yield members


def _count_within(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
