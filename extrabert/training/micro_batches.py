"""Split a step's rows among processes and micro-batches."""

import heapq
from collections.abc import Collection, Iterator, Sequence

from extrabert.model import BertEncoder, hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks.rows import Row, length_of
from extrabert.tokenization.batching import batch_by_tokens

# Activation memory for each token, layer and unit of width, with room for what the allocator holds back.
_BYTES_IN_FP32, _BYTES_IN_16_BITS = 160, 120
# A logit, its softmax, and their gradients.
_BYTES_OF_AN_OUTPUT = 16


def default_tokens_per_pass(encoder: BertEncoder, longest: int) -> int:
    """Attention weights grow with a text's length, so a token of a 512-token text costs half as much again."""
    unit_bytes = _BYTES_IN_FP32 if encoder.precision == "fp32" else _BYTES_IN_16_BITS
    token_bytes = unit_bytes * len(encoder.layers) * encoder.width * (1 + max(0, longest - 128) / 768)
    return int(hardware.activation_bytes(encoder.device) / token_bytes)


def share(rows: Sequence[Row], rank: int, world_size: int, unsplit_tasks: Collection[str] = ()) -> Sequence[Row]:
    """One process's rows. Longest first, each goes to the process with the fewest tokens so far."""
    if world_size == 1:
        return rows
    loads, mine = [(0, process) for process in range(world_size)], list[Row]()
    for unit in sorted(_units(rows, unsplit_tasks), key=lambda unit: -sum(map(length_of, unit))):
        load, process = loads[0]
        heapq.heapreplace(loads, (load + sum(map(length_of, unit)), process))
        if process == rank:
            mine += unit
    return mine


def micro_batches(
    model: MultiTaskModel, rows: Sequence[Row], max_tokens: int, unsplit_tasks: Collection[str] = ()
) -> Iterator[list[Row]]:
    """A head's outputs count as the number of tokens that would take as much memory. For masked LM that is many."""
    token_bytes = _BYTES_IN_16_BITS * max(1, len(model.encoder.layers)) * model.encoder.width

    def cost(row: Row) -> int:
        return length_of(row) + model.output_size(row) * _BYTES_OF_AN_OUTPUT // token_bytes

    units = _units(rows, unsplit_tasks)
    for members in batch_by_tokens([sum(map(cost, unit)) for unit in units], max_tokens):
        yield [row for index in sorted(members) for row in units[index]]


def _units(rows: Sequence[Row], unsplit_tasks: Collection[str]) -> list[list[Row]]:
    """The smallest parts that a step may be divided into: single rows, and all rows of `unsplit_tasks`."""
    together = [row for row in rows if not row.keys().isdisjoint(unsplit_tasks)]
    return [[row] for row in rows if row.keys().isdisjoint(unsplit_tasks)] + ([together] if together else [])
