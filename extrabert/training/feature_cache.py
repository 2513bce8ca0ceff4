"""A frozen encoder gives the same vectors each time, so a run computes them once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert import distributed
from extrabert.multitask import MultiTaskModel
from extrabert.tasks.rows import Row

_BLOCK = 256
MAX_CACHE_BYTES = 2_000_000_000


def cached(model: MultiTaskModel, rows: Sequence[Row], order: NDArray[np.int64]) -> Sequence[Row]:
    """The rows with their vectors, unless those would fill the memory. `order` is that of their first use."""
    size = 4 * model.encoder.width * sum(item.spans for row in rows for item in row.values())
    return FeatureCache(model, rows, order) if size <= MAX_CACHE_BYTES else rows


class FeatureCache(Sequence[Row]):
    """A row's vectors are computed on first use, for a block of its neighbours in `order`.

    The blocks are fixed, so a resumed run gets the same vectors to the last bit. All processes must ask alike.
    """

    def __init__(self, model: MultiTaskModel, rows: Sequence[Row], order: NDArray[np.int64]) -> None:
        self._model, self._rows, self._order, self._place = model, rows, order, order.argsort()
        self._ready: dict[int, Row] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if index not in self._ready:
            start = self._place[index] // _BLOCK * _BLOCK
            block, count = self._order[start : start + _BLOCK].tolist(), distributed.world_size()
            mine = [item for at in block[distributed.rank() :: count] for item in self._rows[at].values()]
            gathered = distributed.all_gather([item.vectors for item in self._model.with_vectors(mine)])
            shares = list(map(iter, gathered))
            for place, at in enumerate(block):
                vectors = shares[place % count]
                self._ready[at] = {name: replace(item, vectors=next(vectors)) for name, item in self._rows[at].items()}
        return self._ready[index]
