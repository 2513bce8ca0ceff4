"""How a step's examples are divided among processes and passes. The update does not depend on it."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from extrabert.model import BertEncoder, hardware
from extrabert.model.packing import passes_by_length
from extrabert.tasks import Encoded

Batch = Mapping[str, Sequence[Encoded]]
Item = tuple[str, Encoded]

# For each token, layer and unit of width, with room for the memory that the allocator holds back.
_BYTES_IN_FP32, _BYTES_IN_16_BITS = 160, 120


def default_tokens_per_pass(encoder: BertEncoder, longest: int) -> int:
    """Attention's weights grow with a text's length, so a token of a 512-token text counts half as much again."""
    unit_bytes = _BYTES_IN_FP32 if encoder.precision == "fp32" else _BYTES_IN_16_BITS
    token_bytes = unit_bytes * len(encoder.layers) * encoder.width * (1 + max(0, longest - 128) / 768)
    return int(hardware.activation_bytes(encoder.device) / token_bytes)


def share(batch: Batch, rank: int, processes: int) -> list[Item]:
    """One process's examples. Longest first, each goes to the process with the fewest tokens so far."""
    items = [(name, item) for name, items in batch.items() for item in items if item.count]
    if processes == 1:
        return items
    loads, mine = [(0, process) for process in range(processes)], []
    for name, item in sorted(items, key=lambda named: -named[1].length):
        load, process = loads[0]
        heapq.heapreplace(loads, (load + item.length, process))
        if process == rank:
            mine.append((name, item))
    return mine


def micro_batches(items: Sequence[Item], tokens_per_pass: int) -> Iterator[Batch]:
    for members in passes_by_length([item.length for _, item in items], tokens_per_pass):
        batch: dict[str, list[Encoded]] = {}
        for name, item in (items[index] for index in sorted(members)):
            batch.setdefault(name, []).append(item)
        yield batch
