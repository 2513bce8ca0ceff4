"""Faster kernels for CPUs, swapped into a plain network from outside. The network is correct without them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from extrabert.model import bert, packing
from extrabert.model.cpu import memory
from extrabert.model.cpu.attention import FirstTokenBatch, plan_attention
from extrabert.model.cpu.dropout import MaskDropout
from extrabert.model.cpu.linear import CachedLinear, CachedMatmul
from extrabert.model.hardware import CPU
from extrabert.tokenization import Tokens

_MIN_TOKENS_TO_ROUND = 128


def swap_in_kernels(network: bert.Transformer) -> None:
    """The parameters stay as they are. On another device, the new classes and the hook change nothing."""
    memory.keep_freed_memory()
    for module in [*network.embeddings.modules(), *network.layers.modules()]:
        if type(module) is nn.Dropout:
            module.__class__ = MaskDropout
        elif type(module) is nn.Linear:
            module.__class__ = CachedLinear
            vars(module)["matmul"] = CachedMatmul()
    if network.layers and isinstance(network.layers[0], bert.Layer):
        network.layers[0].register_forward_pre_hook(_cast_residual)


def use_int8(network: nn.Module, int8: bool) -> None:
    for module in network.modules():
        if isinstance(module, CachedLinear):
            module.matmul.int8 = int8


def pack(sequences: Sequence[Tokens], heads: int, width: int, *, training: bool) -> packing.PackedBatch:
    """Pack the batch with a filler sequence that rounds its size up.

    torch compiles and keeps a CPU kernel for every new shape, so with arbitrary sizes memory would keep growing.
    """
    tokens = sum(map(len, sequences))
    if not torch.is_grad_enabled():
        memory.trim_heap_now_and_then(width * tokens)
    # Only when a narrow encoder predicts is more filler cheaper than more kernels.
    sizes_per_doubling = 32 if training or width >= 512 else 8

    def to_next_size(count: int) -> int:
        step = min(max(16, 2 ** (count.bit_length() - 1) // sizes_per_doubling), 128)
        return step - count % step

    filler = None
    if tokens > _MIN_TOKENS_TO_ROUND:
        output_tokens = sum(stop - start for sequence in sequences for start, stop in sequence.spans)
        filler = Tokens(np.zeros(to_next_size(tokens), np.int32), tokens, ((0, 1),) * to_next_size(output_tokens))
    batch = packing.pack(sequences, heads, CPU, plan_attention, filler)
    return FirstTokenBatch(**vars(batch)) if all(tokens.spans == ((0, 1),) for tokens in sequences) else batch


def _cast_residual(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Keeps the residual stream in bf16, to halve its memory traffic. BERT normalises each sum, so little is lost."""
    hidden, *others = inputs
    if hidden.is_cpu and torch.is_autocast_enabled("cpu"):
        hidden = hidden.to(torch.get_autocast_dtype("cpu"))
    return hidden, *others
