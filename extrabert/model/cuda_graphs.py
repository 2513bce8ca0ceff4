"""Replay the network from CUDA graphs. On a small batch, launching its kernels takes far longer than running them.

A graph has fixed shapes. Packed tokens need only three numbers rounded up for that: the tokens, the sequences and
the longest one's length. So a run needs few graphs, and pads little.
"""

import copy
import threading
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from extrabert.model import bert, hardware, packing
from extrabert.model.attention import FlashAttention, Lengths
from extrabert.model.modes import another_thread_trains
from extrabert.model.packing import PackedBatch
from extrabert.tokenization import Tokens

_TOKEN_STEP, _MAX_TOKENS, _MIN_LONGEST, _MAX_GRAPHS = 256, 16384, 128, 64
# For each token, layer and unit of width. Graphs keep their memory, so they get a third of a micro-batch's.
_BYTES = 3 * 120
# A capture must not overlap another, and graphs that share memory must not run at once.
_LOCK = threading.RLock()


class _RoundedAttention(FlashAttention):
    """The filler, which comes last, is cut into pieces that are no longer than the others. Empty sequences follow."""

    def __init__(self, lengths: Lengths, heads: int, device: torch.device) -> None:
        longest = max(_MIN_LONGEST, _power_of_two(int(lengths[:-1].max())))
        whole, rest = divmod(int(lengths[-1]), longest)
        pieces = np.concatenate([lengths[:-1], np.full(whole, longest), [rest]])
        count = _power_of_two(max(len(pieces), int(lengths.sum()) // 16))
        super().__init__(np.pad(pieces, (0, count - len(pieces))), heads, device)
        self.longest = longest


def pack(sequences: Sequence[Tokens], network: bert.Transformer, config: Any, device: torch.device) -> PackedBatch:
    """In the shapes of a graph, unless the batch is large enough to keep the GPU busy without one."""
    tokens, heads = sum(map(len, sequences)), config.num_attention_heads
    step = max(_TOKEN_STEP, _power_of_two(tokens) // 4)
    size = tokens + step - tokens % step
    if size > _MAX_TOKENS or size * len(network.layers) * config.hidden_size * _BYTES > hardware.activation_bytes(
        device
    ):
        return packing.pack(sequences, heads, device, FlashAttention)
    return packing.pack(
        sequences, heads, device, _RoundedAttention, Tokens(np.zeros(size - tokens, np.int32), size, ())
    )


def last_states(network: bert.Transformer, batch: PackedBatch, depth: int | None, dtype: torch.dtype) -> Tensor | None:
    """Every token's state after `depth` layers. None if this batch or this network has to run without a graph."""
    if not isinstance(batch.attention, _RoundedAttention) or torch.compiler.is_compiling():
        return None
    modules = [module for part in (network.embeddings, network.layers, network.final_norm) for module in part.modules()]
    if network.activation_checkpointing or not all(map(_runs_only_our_code, modules)):
        return None
    weights = [weight for module in modules for weight in module._parameters.values() if weight is not None]
    trained = [weight for weight in weights if weight.requires_grad] if torch.is_grad_enabled() else []
    key = (
        (len(batch.ids), len(batch.attention.offsets), batch.attention.longest),
        (batch.start and (batch.start[0], batch.start[1].dtype), depth, dtype),
        (tuple(map(Tensor.data_ptr, weights)), tuple(map(id, trained)), tuple(map(_dropout_settings, modules))),
    )
    with _LOCK:
        if network.embeddings not in _POOLS:
            _POOLS[network.embeddings] = _Pool()
        pool = _POOLS[network.embeddings]
        if key not in pool.graphs:
            # During a capture, torch refuses random numbers to every other thread.
            if len(pool.graphs) >= _MAX_GRAPHS or another_thread_trains():
                return None
            with (
                hardware.seeded(batch.ids.device, 0),
                torch.inference_mode(False),
                torch.set_grad_enabled(bool(trained)),
            ):
                pool.graphs[key] = _Graph(_Network(network, depth, dtype), batch, trained, pool)
        if pool.graphs[key].backward_graph is None:
            return pool.forward(pool.graphs[key], batch)
        return _Replay.apply(pool, pool.graphs[key], batch, *trained)


def release(network: bert.Transformer) -> None:
    """Give back the memory of this network's graphs."""
    with _LOCK:
        _POOLS.pop(network.embeddings, None)


class _Network(nn.Module):
    def __init__(self, network: bert.Transformer, depth: int | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.depth, self.dtype = network, depth, dtype

    def forward(self, batch: PackedBatch) -> Tensor:
        # The weights' casts belong in the graph, which then follows the optimiser's updates.
        with torch.autocast("cuda", self.dtype, cache_enabled=False):
            states = self.network.hidden_states(replace(batch, rotary_factors={}), self.depth, only_outputs=False)
            return deque(states, maxlen=1)[0]


class _Graph:
    """The forward pass for one shape and, if any of its weights learn, the backward pass."""

    def __init__(self, network: _Network, batch: PackedBatch, trained: Sequence[nn.Parameter], pool: "_Pool") -> None:
        self.backward_graph: torch.cuda.CUDAGraph | None = None
        # A weight's own autograd node belongs to the default stream, which cannot take part in a capture.
        names = {weight: name for name, weight in network.named_parameters()}
        aliases: dict[str, Tensor] = {names[weight]: nn.Parameter(weight.detach()) for weight in trained}

        def forward() -> Tensor:
            return torch.func.functional_call(network, aliases, (batch,))

        def backward(states: Tensor) -> Sequence[Tensor | None]:
            return torch.autograd.grad(states, list(aliases.values()), self.state_gradients, allow_unused=True)

        self.batch = batch = _copy_of(batch)
        stream, usual_stream = _capture_stream(batch.ids.device), torch.cuda.current_stream(batch.ids.device)
        stream.wait_stream(usual_stream)
        with torch.cuda.stream(stream):
            # Libraries set themselves up in a first pass, which they must not do in a capture.
            states = forward()
            if states.requires_grad:
                self.state_gradients = torch.zeros_like(states)
                self.shapes = [None if each is None else each.shape for each in backward(states)]
                self.sizes = [0 if shape is None else shape.numel() for shape in self.shapes]
                self.gradients = pool.gradient_buffer(sum(self.sizes), states.device)
            self.forward_graph, states = pool.capture(forward)
            if states.requires_grad:
                self.backward_graph, _ = pool.capture(
                    lambda: torch.cat([g.flatten() for g in backward(states) if g is not None], out=self.gradients)
                )
            self.states = states.detach()
        usual_stream.wait_stream(stream)


class _Pool:
    """One encoder's graphs. They share their memory, which therefore holds the activations of the last pass alone."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, _Graph] = {}
        self.last_pass: object = None
        self._memory = torch.cuda.graph_pool_handle()
        self._gradients: dict[int, Tensor] = {}

    def capture(self, work: Any) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._memory, capture_error_mode="thread_local")
        try:
            return graph, work()
        finally:
            graph.capture_end()

    def gradient_buffer(self, size: int, device: torch.device) -> Tensor:
        if size not in self._gradients:
            self._gradients[size] = torch.empty(size, device=device)
        return self._gradients[size]

    def forward(self, graph: _Graph, batch: PackedBatch) -> Tensor:
        for fixed, given in zip(_inputs(graph.batch), _inputs(batch), strict=True):
            fixed.copy_(given)
        graph.forward_graph.replay()
        self.last_pass = object()
        return graph.states.clone()


class _Replay(torch.autograd.Function):
    """Where another pass has taken the activations' place, the backward pass first repeats its forward pass."""

    @staticmethod
    def forward(context: Any, pool: _Pool, graph: _Graph, batch: PackedBatch, *trained: Tensor) -> Tensor:
        context.random_state = torch.cuda.get_rng_state(batch.ids.device)
        states = pool.forward(graph, batch)
        context.pool, context.graph, context.batch, context.own_pass = pool, graph, batch, pool.last_pass
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pool, graph = context.pool, context.graph
        with _LOCK:
            if pool.last_pass is not context.own_pass:
                with hardware.seeded(gradient.device, 0):
                    torch.cuda.set_rng_state(context.random_state, gradient.device)
                    pool.forward(graph, context.batch)
            graph.state_gradients.copy_(gradient)
            graph.backward_graph.replay()
            pool.last_pass = None
            parts = zip(graph.gradients.clone().split(graph.sizes), graph.shapes, strict=True)
        return None, None, None, *(None if shape is None else part.view(shape) for part, shape in parts)


# By the embeddings, which an encoder shares with its views that have a task's own layers.
_POOLS = WeakKeyDictionary[nn.Module, _Pool]()


def _inputs(batch: PackedBatch) -> list[Tensor]:
    offsets = cast(FlashAttention, batch.attention).offsets
    return [batch.ids, batch.segments, batch.positions, offsets, *(batch.start[1:] if batch.start else ())]


def _copy_of(batch: PackedBatch) -> PackedBatch:
    ids, segments, positions, offsets, *states = (tensor.clone() for tensor in _inputs(batch))
    attention = cast(FlashAttention, copy.copy(batch.attention))
    attention.offsets = offsets
    start = batch.start and (batch.start[0], states[0])
    return replace(batch, ids=ids, segments=segments, positions=positions, attention=attention, start=start)


def _runs_only_our_code(module: nn.Module) -> bool:
    """A replay calls no Python, so it would skip a user's hook, or what a user's layer does on the host."""
    if module._forward_hooks or module._backward_hooks or module._backward_pre_hooks:
        return False
    code = [type(module), *module._forward_pre_hooks.values()]
    return all(getattr(part, "__module__", "").startswith(("torch.nn.modules.", "extrabert.")) for part in code)


def _dropout_settings(module: nn.Module) -> Hashable:
    own = vars(module)
    return module.training and (own.get("p"), getattr(own.get("config"), "attention_probs_dropout_prob", None))


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
