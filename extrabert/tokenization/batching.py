"""Tokenized texts in batches: without repeats, within a budget of tokens, and laid end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from extrabert.tokenization.tokens import Tokens

Indices = NDArray[np.int64]


@dataclass(slots=True)
class Layout:
    """`ids`, `segments` and `positions` have a value for each token, and `lengths` for each sequence.

    Attributes:
        output_tokens: The tokens that heads read, span after span.
    """

    ids: Indices
    segments: Indices
    positions: Indices
    lengths: Indices
    output_tokens: Indices
    span_of_row: Indices
    span_lengths: Indices

    @classmethod
    def of(cls, sequences: Sequence[Tokens]) -> Self:
        lengths = np.array([len(tokens) for tokens in sequences])
        positions = _count_within(lengths)
        segments = positions >= np.repeat([tokens.second_start for tokens in sequences], lengths)
        ids = np.concatenate([tokens.ids for tokens in sequences], dtype=np.int64)

        spans = np.array([span for tokens in sequences for span in tokens.spans], np.int64).reshape(-1, 2)
        span_lengths = spans[:, 1] - spans[:, 0]
        span_of_row = np.repeat(np.arange(len(spans)), span_lengths)
        starts = (lengths.cumsum() - lengths).repeat([len(tokens.spans) for tokens in sequences]) + spans[:, 0]
        output_tokens = starts[span_of_row] + _count_within(span_lengths)
        return cls(ids, segments.astype(np.int64), positions, lengths, output_tokens, span_of_row, span_lengths)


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


def _count_within(lengths: Indices) -> Indices:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
