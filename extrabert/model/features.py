"""What the encoder gives to users who want its vectors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from extrabert.data.example import Input, as_examples, in_chunks
from extrabert.errors import require, require_choice
from extrabert.model.modes import set_mode
from extrabert.model.sentence_vectors import SentenceVectors
from extrabert.model.tokens import report_cut_texts

if TYPE_CHECKING:
    from extrabert.model.encoder import BertEncoder

Pooling = Literal["first", "pooler", "mean"]
POOLINGS = get_args(Pooling)


@dataclass(frozen=True)
class TokenVectors:
    """One text, token by token.

    Attributes:
        offsets: Each token's `(start, end)` in its text's characters. A special token has `(0, 0)`.
        layers: Of shape (layers + 1, tokens, width): the embeddings, and then each layer's output.
    """

    tokens: list[str]
    offsets: list[tuple[int, int]]
    layers: NDArray[np.float32]


@dataclass(frozen=True)
class Standardiser:
    """Each dimension's mean and standard deviation, over the sentence vectors of some texts."""

    mean: list[float]
    spread: list[float]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], width: int) -> Self:
        mean, spread = ([float(value) for value in stored[name]] for name in ("mean", "spread"))
        require(len(mean) == len(spread) == width, f"a standardiser needs {width} numbers in each list.")
        return cls(mean, spread)

    @classmethod
    def fit(cls, vectors: NDArray[np.float32]) -> Self:
        spread = vectors.std(0, np.float64) if len(vectors) else np.zeros(1)
        require(spread.max() > 1e-5, "Standardising needs texts whose vectors differ. Give a few hundred or more.")
        return cls(vectors.mean(0, np.float64).tolist(), np.where(spread > 1e-6, spread, 1).tolist())

    def __call__(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.divide(vectors - np.array(self.mean, np.float32), self.spread, dtype=np.float32)


@torch.no_grad()
def embed(
    encoder: "BertEncoder", texts: Iterable[Input], pooling: str, layer: int, standardised: bool
) -> NDArray[np.float32]:
    require_choice("pooling", pooling, POOLINGS)
    depth = _depth(encoder, layer)
    require(pooling != "pooler" or depth == len(encoder.layers), "The pooler reads only the last layer.")
    require(
        not standardised or f"{pooling} {depth}" in encoder.standardisers,
        f"First call fit_standardiser(texts, {pooling!r}, layer={layer}), and again after the encoder has trained.",
    )
    set_mode([encoder], training=False)
    chunks, cut = [np.empty((0, encoder.width), np.float32)], 0
    for examples in in_chunks(as_examples(texts)):
        sequences = encoder.tokenizer.encode([example.input for example in examples], read_all=pooling == "mean")
        cut += sum(tokens.cut for tokens in sequences)
        vectors = encoder.read(sequences, depth)
        chunks.append((encoder.apply_pooler(vectors) if pooling == "pooler" else vectors).numpy(force=True))
    raw = np.concatenate(chunks)
    report_cut_texts(cut, len(raw), encoder.tokenizer.max_length)
    return encoder.standardisers[f"{pooling} {depth}"](raw) if standardised else raw


@torch.no_grad()
def embed_as_checkpoint_says(
    encoder: "BertEncoder", recipe: SentenceVectors, texts: Iterable[Input], prompt_name: str | None
) -> NDArray[np.float32]:
    set_mode([encoder], training=False)
    chunks, cut = [], 0
    for examples in in_chunks(as_examples(texts), recipe.texts_at_a_time):
        sequences = recipe.tokenize([example.input for example in examples], encoder.tokenizer, prompt_name)
        cut += sum(tokens.cut for tokens in sequences)
        chunks.append(recipe.finish(encoder.read(sequences).cpu(), sequences).numpy())
    if not chunks:
        return embed_as_checkpoint_says(encoder, recipe, [""], prompt_name)[:0]
    report_cut_texts(cut, sum(map(len, chunks)), encoder.tokenizer.limit(recipe.max_length))
    return np.concatenate(chunks)


def fit_standardiser(encoder: "BertEncoder", texts: Iterable[Input], pooling: str, layer: int) -> None:
    fitted = Standardiser.fit(embed(encoder, texts, pooling, layer, standardised=False))
    encoder.standardisers[f"{pooling} {_depth(encoder, layer)}"] = fitted


@torch.no_grad()
def token_vectors(encoder: "BertEncoder", texts: Iterable[Input]) -> list[TokenVectors]:
    set_mode([encoder], training=False)
    inputs = [example.input for example in as_examples(texts)]
    sequences = encoder.tokenizer.encode(inputs)
    report_cut_texts(sum(tokens.cut for tokens in sequences), len(sequences), encoder.tokenizer.max_length)
    found: dict[int, NDArray[np.float32]] = {}
    for members in encoder.passes(sequences):
        batch = encoder.pack([sequences[index] for index in members])
        with encoder.autocast():
            states = list(encoder.states(batch, only_read_rows=False))
        lengths = [len(sequences[index]) for index in members]
        parts = torch.stack(states).float()[:, : sum(lengths)].split(lengths, 1)
        found |= {index: part.numpy(force=True).copy() for index, part in zip(members, parts, strict=True)}
    return [TokenVectors(*encoder.tokenizer.show(text), found[index]) for index, text in enumerate(inputs)]


def _depth(encoder: "BertEncoder", layer: int) -> int:
    count = len(encoder.layers)
    require(layer in range(-count - 1, count + 1), f"layer must be from 0 to {count}, or -1 for the last.")
    return int(layer) % (count + 1)
