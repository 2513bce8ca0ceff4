"""Sequences laid end to end with no padding: the only layout that the encoder knows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from extrabert.model.attention import Attention, plan_attention
from extrabert.model.config import BertConfig
from extrabert.model.hardware import to_device
from extrabert.model.rotary import rotation
from extrabert.model.tokens import Tokens

_LEAST_TO_ROUND = 128


@dataclass(frozen=True)
class PackedBatch:
    ids: Tensor
    segments: Tensor
    positions: Tensor
    attention: Attention
    read_rows: Tensor
    """The rows of every span, in order. The last layer computes only these."""
    read_attention: Attention
    span_of_row: Tensor
    span_lengths: Tensor
    spans: int
    """How many spans are wanted. Any more belong to a filler."""
    head_size: int
    _rotations: dict[float, Tensor] = field(default_factory=dict)

    def rotation(self, theta: float) -> Tensor:
        """Computed once for all the layers that share it."""
        if theta not in self._rotations:
            self._rotations[theta] = rotation(self.positions, self.head_size, theta)
        return self._rotations[theta]

    def pool(self, rows: Tensor) -> Tensor:
        """Average the read rows of each span."""
        if len(rows) == len(self.span_lengths):
            return rows[: self.spans]
        sums = rows.new_zeros(len(self.span_lengths), rows.shape[1]).index_add(0, self.span_of_row, rows)
        return (sums / self.span_lengths[:, None])[: self.spans]


def pack(
    sequences: Sequence[Tokens],
    config: BertConfig,
    device: torch.device,
    *,
    flash: bool,
    sizes_per_doubling: int | None,
) -> PackedBatch:
    """Build a batch on the host, so that the device is never asked for a size."""
    wanted_spans, wanted_tokens = sum(len(tokens.spans) for tokens in sequences), sum(map(len, sequences))
    if sizes_per_doubling and wanted_tokens > _LEAST_TO_ROUND:
        sequences = [*sequences, _filler(sequences, wanted_tokens, sizes_per_doubling)]
    lengths = np.array([len(tokens) for tokens in sequences])
    positions = _count_within(lengths)
    positions[wanted_tokens:] = 0
    segments = positions >= np.repeat([tokens.second_start for tokens in sequences], lengths)

    spans = np.array([span for tokens in sequences for span in tokens.spans], np.int64).reshape(-1, 2)
    span_lengths = spans[:, 1] - spans[:, 0]
    span_of_row = np.repeat(np.arange(len(spans)), span_lengths)
    sequence_of_row = np.repeat(np.arange(len(sequences)), [len(tokens.spans) for tokens in sequences])[span_of_row]
    read_rows = (lengths.cumsum() - lengths)[sequence_of_row] + spans[span_of_row, 0] + _count_within(span_lengths)

    heads = config.num_attention_heads
    reads = np.bincount(sequence_of_row, minlength=len(sequences))
    return PackedBatch(
        ids=to_device(np.concatenate([tokens.ids for tokens in sequences], dtype=np.int64), device),
        segments=to_device(segments.astype(np.int64), device),
        positions=to_device(positions, device),
        attention=plan_attention(lengths, heads, device, flash=flash),
        read_rows=to_device(read_rows, device),
        read_attention=plan_attention(lengths, heads, device, reads, flash=flash),
        span_of_row=to_device(span_of_row, device),
        span_lengths=to_device(span_lengths, device),
        spans=wanted_spans,
        head_size=config.hidden_size // heads,
    )


def without_repeats(sequences: Sequence[Tokens]) -> tuple[list[Tokens], list[int]]:
    """Merge equal sequences. Also return, for each span of the given ones, its place among the merged ones' spans."""
    keys = [(tokens.ids.tobytes(), tokens.second_start) for tokens in sequences]
    spans: dict[tuple[bytes, int], dict[tuple[int, int], None]] = {}
    for key, tokens in zip(keys, sequences, strict=True):
        spans.setdefault(key, {}).update(dict.fromkeys(tokens.spans))
    place_of = {read: place for place, read in enumerate((key, span) for key in spans for span in spans[key])}
    merged = [
        replace(tokens, spans=tuple(spans[key])) for key, tokens in dict(zip(keys, sequences, strict=True)).items()
    ]
    return merged, [place_of[key, span] for key, tokens in zip(keys, sequences, strict=True) for span in tokens.spans]


def passes_by_length(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Group item indices, shortest first, into passes of at most `budget` tokens. A longer item gets its own pass."""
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


def _filler(sequences: Sequence[Tokens], tokens: int, sizes_per_doubling: int) -> Tokens:
    """A sequence that rounds up the numbers of tokens and of read rows.

    On a CPU, torch compiles and keeps a kernel for every new shape, so with free sizes memory would keep growing.
    """

    def to_next_size(count: int) -> int:
        step = min(max(16, 2 ** (count.bit_length() - 1) // sizes_per_doubling), 128)
        return step - count % step

    reads = sum(stop - start for sequence in sequences for start, stop in sequence.spans)
    length = to_next_size(tokens)
    return Tokens(np.zeros(length, np.int32), length, ((0, 1),) * to_next_size(reads))


def _count_within(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
