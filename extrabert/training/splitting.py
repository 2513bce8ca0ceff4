"""How a step's examples are divided among processes and passes. The update does not depend on it."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence

from extrabert.model import BertEncoder, hardware
from extrabert.model.packing import passes_by_length
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Encoded

Batch = Mapping[str, Sequence[Encoded]]
Item = tuple[str, Encoded]

# For each token, layer and unit of width, with room for the memory that the allocator holds back.
_BYTES_IN_FP32, _BYTES_IN_16_BITS = 160, 120
# A logit, its softmax, and their gradients.
_BYTES_OF_AN_OUTPUT = 16


def default_tokens_per_pass(encoder: BertEncoder, longest: int) -> int:
    """Attention's weights grow with a text's length, so a token of a 512-token text counts half as much again."""
    unit_bytes = _BYTES_IN_FP32 if encoder.precision == "fp32" else _BYTES_IN_16_BITS
    token_bytes = unit_bytes * len(encoder.layers) * encoder.width * (1 + max(0, longest - 128) / 768)
    return int(hardware.activation_bytes(encoder.device) / token_bytes)


def share(batch: Batch, rank: int, processes: int, undivided: Collection[str] = ()) -> list[Item]:
    """One process's examples. Longest first, each goes to the process with the fewest tokens so far."""
    items = [(name, item) for name, items in batch.items() for item in items if item.count]
    if processes == 1:
        return items
    loads, mine = [(0, process) for process in range(processes)], list[Item]()
    for unit in sorted(_units(items, undivided), key=lambda unit: -sum(item.length for _, item in unit)):
        load, process = loads[0]
        heapq.heapreplace(loads, (load + sum(item.length for _, item in unit), process))
        if process == rank:
            mine += unit
    return mine


def micro_batches(
    model: MultiTaskModel, items: Sequence[Item], tokens_per_pass: int, undivided: Collection[str] = ()
) -> Iterator[Batch]:
    """A head's outputs count as the tokens that would take as much memory. For masked LM, that can be many."""
    outputs_per_token = (
        _BYTES_IN_16_BITS * max(1, len(model.encoder.layers)) * model.encoder.width // _BYTES_OF_AN_OUTPUT
    )
    units = _units(items, undivided)
    costs = [sum(item.length + model.output_size(n, item) // outputs_per_token for n, item in unit) for unit in units]
    for members in passes_by_length(costs, tokens_per_pass):
        batch: dict[str, list[Encoded]] = {}
        for name, item in (item for index in sorted(members) for item in units[index]):
            batch.setdefault(name, []).append(item)
        yield batch


def _units(items: Sequence[Item], undivided: Collection[str]) -> list[list[Item]]:
    """The smallest parts that a step may be divided into."""
    whole_tasks = [[item for item in items if item[0] == name] for name in undivided]
    return [*([item] for item in items if item[0] not in undivided), *filter(None, whole_tasks)]
