"""Split a step's rows among processes and micro-batches."""

import heapq
from collections.abc import Iterator, Sequence

from extrabert.model import BertEncoder, hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks.rows import Row, length_of
from extrabert.tokenization.batching import batch_by_tokens

# Activation memory for each token, layer and unit of width, with room for what the allocator holds back.
_BYTES_IN_FP32, _BYTES_IN_16_BITS = 160, 120
# A logit, its softmax, and their gradients.
_BYTES_OF_AN_OUTPUT = 16
# People raise such a loss's batch size for more negatives. A CPU gains no speed from a larger pass.
_TOKENS_OF_A_CONTRASTIVE_PASS = 8192


def default_tokens_per_pass(encoder: BertEncoder, longest: int, *, compares_rows: bool = False) -> int:
    """Attention weights grow with a text's length, so a token of a 512-token text costs half as much again."""
    unit_bytes = _BYTES_IN_FP32 if encoder.precision == "fp32" else _BYTES_IN_16_BITS
    token_bytes = unit_bytes * encoder.config.num_hidden_layers * encoder.width * (1 + max(0, longest - 128) / 768)
    tokens = int(hardware.activation_bytes(encoder.device) / token_bytes)
    return min(tokens, _TOKENS_OF_A_CONTRASTIVE_PASS) if compares_rows and encoder.device == hardware.CPU else tokens


def share(rows: Sequence[Row], rank: int, world_size: int) -> Sequence[Row]:
    """One process's rows. Longest first, each goes to the process with the fewest tokens so far."""
    if world_size == 1:
        return rows
    loads, mine = [(0, process) for process in range(world_size)], list[Row]()
    for row in sorted(rows, key=lambda row: -length_of(row)):
        load, process = loads[0]
        heapq.heapreplace(loads, (load + length_of(row), process))
        if process == rank:
            mine.append(row)
    return mine


def micro_batches(model: MultiTaskModel, rows: Sequence[Row], max_tokens: int) -> Iterator[list[Row]]:
    """A head's outputs count as the number of tokens that would take as much memory. For masked LM that is many."""
    token_bytes = _BYTES_IN_16_BITS * max(1, model.encoder.config.num_hidden_layers) * model.encoder.width
    costs = [length_of(row) + model.output_size(row) * _BYTES_OF_AN_OUTPUT // token_bytes for row in rows]
    for members in batch_by_tokens(costs, max_tokens):
        yield [rows[index] for index in sorted(members)]
