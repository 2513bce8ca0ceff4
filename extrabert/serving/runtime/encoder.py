"""The encoder's graph, behind the methods that prediction calls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert.data.example import Input
from extrabert.data.learnt_rows import LearntRows
from extrabert.decoding.sentence_vectors import Pooling, SentenceVectors, Vectors
from extrabert.errors import require
from extrabert.serving.runtime.engines import Graph
from extrabert.tokenization import Tokenizer, Tokens
from extrabert.tokenization.batching import Layout, batch_by_tokens

# A CPU is fastest while activations stay in its cache.
_TOKENS_PER_PASS = 512
Tops = Sequence[str | None]
"""Tasks with layers of their own, and None for the shared top layers."""

_ENGINE_NAMES = {"onnx": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass(eq=False)
class EngineEncoder:
    """It is one graph, unless tasks have layers of their own.

    Attributes:
        trunk: The shared layers up to the first fork under None, and then each further stretch under its fork's depth.
        branches: For each task with layers of its own, the depth of its fork and its graph.
    """

    trunk: Mapping[int | None, Graph] = field(repr=False)
    branches: Mapping[str, tuple[int, Graph]] = field(repr=False)
    backend: str
    precision: str
    width: int
    tokenizer: Tokenizer = field(repr=False)
    sentence_vectors: SentenceVectors | None = field(repr=False)
    learnt_rows: LearntRows = field(repr=False)

    def __post_init__(self) -> None:
        self._counting = np.arange(self.tokenizer.max_length)

    def describe_device(self) -> str:
        return f"Running on the CPU with {_ENGINE_NAMES[self.backend]}, in {self.precision}."

    def embed(
        self, texts: Iterable[Input], pooling: Pooling | None = None, *, prompt_name: str | None = None
    ) -> Vectors:
        require(pooling != "pooler", "An engine gives the 'first' or the 'mean' vector. The pooler's needs torch.")
        recipe = self.sentence_vectors if pooling is None and self.sentence_vectors else SentenceVectors.of(pooling)
        return recipe.embed(texts, self.tokenizer, self.span_vectors, prompt_name)

    def span_vectors(self, sequences: Sequence[Tokens], tops: Tops = (None,)) -> Vectors:
        """One row for each span of the sequences, in order. It has the vectors of all the `tops`, side by side."""
        if len(sequences) == 1 and len(sequences[0].spans) == 1:
            return self._read_one_span(sequences[0], tops)
        batches = list(batch_by_tokens(list(map(len, sequences)), _TOKENS_PER_PASS))
        if not batches:
            return np.zeros((0, self.width * len(tops)), np.float32)
        vectors = np.concatenate([self._read_batch([sequences[at] for at in members], tops) for members in batches])
        order = np.concatenate(batches)
        return vectors[order.repeat([len(sequences[at].spans) for at in order]).argsort(kind="stable")]

    def _read_batch(self, sequences: Sequence[Tokens], tops: Tops) -> Vectors:
        layout = Layout.of(sequences)
        is_token = np.arange(layout.lengths.max()) < layout.lengths[:, None]
        token_of_slot = (is_token.cumsum() - 1).reshape(is_token.shape)
        inputs = {
            "tokens": layout.ids,
            "segments": layout.segments,
            "positions": layout.positions,
            "lengths": layout.lengths.astype(np.int32),
            "token_of_slot": token_of_slot,
            "slot_of_token": np.flatnonzero(is_token),
            "output_tokens": layout.output_tokens,
        }
        rows = self._run(inputs, tops)
        return rows if len(rows) == len(layout.span_lengths) else mean_of_runs(rows, layout.span_lengths)

    def _read_one_span(self, tokens: Tokens, tops: Tops) -> Vectors:
        """For a lone request, laying out a batch would take as long as a small encoder does."""
        [(start, stop)], places = tokens.spans, self._counting[: len(tokens.ids)]
        inputs = {
            "tokens": tokens.ids.astype(np.int64),
            "segments": (places >= tokens.second_start).astype(np.int64),
            "positions": places,
            "lengths": np.array([len(places)], np.int32),
            "token_of_slot": places[None],
            "slot_of_token": places,
            "output_tokens": places[start:stop],
        }
        rows = self._run(inputs, tops)
        return rows if len(rows) == 1 else np.divide(np.add.reduce(rows, keepdims=True), len(rows))

    def _run(self, inputs: dict[str, Any], tops: Tops) -> Vectors:
        """Go up the trunk once, and only as far as the `tops` need. `export/packed_graph.py` explains the inputs."""
        if not self.branches:
            return self.trunk[None](inputs)
        rows: dict[str | None, Vectors] = {}
        for fork, stretch in self.trunk.items():
            rows |= {
                top: self.branches[top][1](inputs) for top in tops if top is not None and self.branches[top][0] == fork
            }
            if len(rows) == len(tops):
                break
            inputs = inputs | {"tokens": stretch(inputs)}
        return np.concatenate([rows.get(top, inputs["tokens"]) for top in tops], 1)


def mean_of_runs(rows: Vectors, lengths: NDArray[np.int64]) -> Vectors:
    """The mean of each run of neighbouring rows."""
    return np.divide(np.add.reduceat(rows, lengths.cumsum() - lengths), lengths[:, None], dtype=np.float32)
