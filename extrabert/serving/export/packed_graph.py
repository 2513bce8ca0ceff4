"""The encoder and the heads as the functions that extrabert's runtime calls."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.errors import ExtrabertError
from extrabert.heads import Boundaries
from extrabert.model import BertEncoder
from extrabert.model.attention import MASKED
from extrabert.model.packing import PackedBatch
from extrabert.serving.export.source import Model
from extrabert.serving.export.tracing import Sample, write_graph


class _Encoder(nn.Module):
    """The encoder's own layers on packed tokens. Only attention sees padding: a row of slots for each sequence.

    It starts from the tokens' ids or, above a fork, from their states. It stops at a fork or at the top.
    """

    def __init__(self, encoder: BertEncoder, start: int | None, stop: int | None) -> None:
        super().__init__()
        self.encoder, self.start, self.stop = encoder, start, stop

    def forward(
        self,
        tokens: Tensor,
        segments: Tensor,
        positions: Tensor,
        lengths: Tensor,
        token_of_slot: Tensor,
        slot_of_token: Tensor,
        output_tokens: Tensor,
    ) -> Tensor:
        attention = partial(_attention, lengths, token_of_slot, slot_of_token)
        unused = output_tokens, output_tokens, 0  # The runtime pools, so the graph needs no spans.
        batch = PackedBatch(tokens, segments, positions, attention, output_tokens, *unused, token_of_slot.shape[1])
        batch = batch if self.start is None else replace(batch, start=(self.start, tokens))
        *_, rows = self.encoder.hidden_states(batch, self.stop, only_outputs=self.stop is None)
        return rows


class _HeadWithBoundaries(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, vectors: Tensor, example_of_row: Tensor, examples: Tensor) -> Tensor:
        return self.head(vectors, Boundaries(example_of_row, examples.shape[0]))


def write_encoder(encoder: BertEncoder, path: Path, start: int | None, stop: int | None) -> None:
    inputs = {
        "tokens": _indices(tokens=11) if start is None else (torch.zeros(11, encoder.width), ["tokens"]),
        "segments": _indices(tokens=11),
        "positions": _indices(tokens=11),
        "lengths": (torch.ones(3, dtype=torch.int32), ["sequences"]),
        "token_of_slot": _indices(sequences=3, longest=5),
        "slot_of_token": _indices(tokens=11),
        "output_tokens": _indices(rows=7),
    }
    write_graph(_Encoder(encoder, start, stop).eval(), inputs, ["rows"], path)


def write_pooler(encoder: BertEncoder, path: Path) -> None:
    pooler = nn.Sequential(encoder.require_pooler(), nn.Tanh()).eval()
    write_graph(pooler, {"vectors": (torch.zeros(7, encoder.width), ["rows"])}, ["pooled"], path)


def write_head(model: Model, name: str, path: Path) -> None:
    recipe, head, width = model.task(name).head, model.head(name), model.encoder.width
    inputs: dict[str, Sample] = {"vectors": (torch.zeros((7, 2, width) if recipe.siamese else (7, width)), ["rows"])}
    if recipe.sees_boundaries:
        head = _HeadWithBoundaries(head).eval()
        inputs |= {"example_of_row": _indices(rows=7), "examples": _indices(examples=3)}
    try:
        write_graph(head, inputs, ["outputs"], path)
    except torch.onnx.OnnxExporterError as error:
        raise ExtrabertError(f"torch cannot export the head of {name!r}. Leave that task out, or use torch.") from error


def _attention(
    lengths: Tensor,
    token_of_slot: Tensor,
    slot_of_token: Tensor,
    qkv: Tensor,
    dropout_rate: float,
    window: int | None,
    position_bias: Tensor | None,
) -> Tensor:
    """ONNX Runtime's own fused operator, which OpenVINO reads too."""
    query, key, value = functional.embedding(token_of_slot, qkv.flatten(1)).chunk(3, 2)
    bias = None if position_bias is None else position_bias[None]
    if window is not None:
        places = torch.arange(token_of_slot.shape[1])
        bias = torch.where((places[:, None] - places).abs() <= window, 0.0, MASKED)[None, None]
    attended = torch.onnx.ops.symbolic(
        "com.microsoft::MultiHeadAttention",
        (query, key, value, None, lengths, bias),
        {"num_heads": qkv.shape[2]},
        dtype=query.dtype,
        shape=query.shape,
        version=1,
    )
    return attended.flatten(0, 1).index_select(0, slot_of_token)


def _indices(**sizes: int) -> Sample:
    return torch.zeros(*sizes.values(), dtype=torch.int64), list(sizes)
