"""Frozen weights give the same result each time, so a run computes it once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert import distributed
from extrabert.model import BertEncoder, hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks.rows import Row

_BLOCK = 256
MAX_CACHE_BYTES = 2_000_000_000


def with_cached_vectors(model: MultiTaskModel, rows: Sequence[Row], order: NDArray[np.int64]) -> Sequence[Row]:
    """For a frozen encoder: the rows with their vectors, unless those would fill the memory."""
    size = 4 * model.encoder.width * sum(item.spans for row in rows for item in row.values())
    return FeatureCache(rows, order, partial(add_vectors, model)) if size <= MAX_CACHE_BYTES else rows


def trains_only_heads(model: MultiTaskModel, tasks: Iterable[str]) -> bool:
    own_weights = (weight for name in tasks for weight in model.branch(name).parameters())
    return model.encoder.frozen and not any(weight.requires_grad for weight in own_weights)


def layer_cache_fits(encoder: BertEncoder, tokens: int) -> bool:
    """The states stay on the encoder's device. Only a CPU keeps them in 16 bits."""
    on_cpu = encoder.device == hardware.CPU
    unit_bytes = 2 if on_cpu and encoder.precision == "bf16" and encoder.config.family.network != "modernbert" else 4
    room = MAX_CACHE_BYTES if on_cpu else min(MAX_CACHE_BYTES, hardware.activation_bytes(encoder.device) / 4)
    return tokens * encoder.width * unit_bytes <= room


def with_cached_layers(
    encoder: BertEncoder, depth: int, rows: Sequence[Row], order: NDArray[np.int64]
) -> Sequence[Row]:
    """The rows with their tokens' states after the first `depth` layers, which must be frozen."""

    def add_states(block: list[Row]) -> list[Row]:
        distinct = {s.ids.tobytes(): s for row in block for item in row.values() for s in item.sequences}
        ready = dict(zip(distinct, encoder.with_lower_layers(list(distinct.values()), depth), strict=True))

        def changed(item: Any) -> Any:
            sequences = tuple(replace(s, cached=ready[s.ids.tobytes()].cached) for s in item.sequences)
            return replace(item, sequences=sequences)

        return [{name: changed(item) for name, item in row.items()} for row in block]

    return FeatureCache(rows, order, add_states)


def add_vectors(model: MultiTaskModel, block: Sequence[Row]) -> list[Row]:
    """Each process computes its share, and all get the same vectors. All must ask alike."""
    count = distributed.world_size()
    mine = model.with_vectors(block[distributed.rank() :: count])
    shares = list(map(iter, distributed.all_gather([item.vectors for row in mine for item in row.values()])))
    return [
        {name: replace(item, vectors=next(shares[at % count])) for name, item in row.items()}
        for at, row in enumerate(block)
    ]


class FeatureCache(Sequence[Row]):
    """A row is computed on first use, with a block of its neighbours in `order`.

    The blocks are fixed, so a resumed run gets the same values to the last bit.
    """

    def __init__(
        self, rows: Sequence[Row], order: NDArray[np.int64], compute: Callable[[list[Row]], list[Row]]
    ) -> None:
        self._rows, self._order, self._place, self._compute = rows, order, order.argsort(), compute
        self._ready: dict[int, Row] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if index not in self._ready:
            start = self._place[index] // _BLOCK * _BLOCK
            block = self._order[start : start + _BLOCK].tolist()
            self._ready.update(zip(block, self._compute([self._rows[at] for at in block]), strict=True))
        return self._ready[index]
