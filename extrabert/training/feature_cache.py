"""A frozen encoder gives the same vectors each time, so a run computes them once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert import distributed
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded

_BLOCK = 256
MAX_CACHE_BYTES = 2_000_000_000


class FeatureCache(Sequence[Encoded]):
    """The items, each with its vectors. These are computed on first use, for a block of neighbours in `order`.

    The blocks are fixed, so a resumed run gets the same vectors to the last bit. All processes must ask alike.
    """

    def __init__(self, model: MultiTaskModel, items: Sequence[Encoded], order: NDArray[np.int64]) -> None:
        self._model, self._items, self._order, self._place = model, list(items), order, order.argsort()

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if self._items[index].vectors is None:
            start = self._place[index] // _BLOCK * _BLOCK
            block, count = self._order[start : start + _BLOCK], distributed.world_size()
            mine = [self._items[at] for at in block[distributed.rank() :: count]]
            shares = distributed.all_gather([item.vectors for item in self._model.with_vectors(mine)])
            for place, at in enumerate(block):
                self._items[at] = replace(self._items[at], vectors=shares[place % count][place // count])
        return self._items[index]
