"""The torch modules that the built-in heads are made of. Only building a head imports this file."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.errors import require
from extrabert.model import BertEncoder
from extrabert.model.config import ACTIVATIONS
from extrabert.model.cpu.linear import CachedMatmul


def load_stored(module: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Give a head a checkpoint's weights. A bias that the checkpoint does without is zero."""
    weights = {}
    for name, own in module.state_dict().items():
        weights[name] = stored.get(name, torch.zeros_like(own if name.endswith("bias") else own[:0]))
        require(weights[name].shape == own.shape, f"The checkpoint's head has no {name} that fits its config.json.")
    module.load_state_dict(weights)


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.name](values)


class NearIdentity(nn.Module):
    """Learns its change from the identity. Heads have ten times the encoder's rate, which the scale takes back."""

    _SCALE = 0.1

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        require(outputs <= width, f"The encoder's vectors have {width} dimensions. Ask for at most that many.")
        self.change = nn.Parameter(torch.zeros(outputs, width))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self.change.shape[0]] + self._SCALE * functional.linear(vectors, self.change)


class PairFeatures(nn.Module):
    """Computes the features that a `Siamese` head names."""

    def __init__(self, head: Any, width: int) -> None:
        super().__init__()
        self.head = head
        self.project = nn.Sequential()
        if head.projection is not None:
            self.project = nn.Sequential(nn.Dropout(head.projection_dropout), nn.Linear(width, head.projection))

    def forward(self, pairs: Tensor) -> Tensor:
        u, v = pairs.unbind(1)
        cosine = functional.cosine_similarity(*self.project(pairs).unbind(1))[:, None]
        low, high = self.head.cosine_range
        cosines = {"cosine": low + (cosine + 1) * (high - low) / 2, "|cosine|": cosine.abs()}
        vectors = {"u": u, "v": v, "|u-v|": (u - v).abs(), "u*v": u * v}
        features = [cosines[name] if name in cosines else vectors[name] for name in self.head.features]
        return torch.cat(features, dim=1)


class TiedOutput(nn.Module):
    """Scores each token by its input embedding."""

    def __init__(self, encoder: BertEncoder) -> None:
        super().__init__()
        # In a tuple, so that the encoder's weights do not count as the head's too.
        self.shared = (encoder,)
        self.bias = nn.Parameter(torch.zeros(len(encoder.word_vectors)))
        self.matmul = CachedMatmul()

    def train(self, mode: bool = True) -> Self:
        """Drop the cached copy of the embeddings, which training is about to change."""
        if mode:
            self.matmul = CachedMatmul()
        return super().train(mode)

    def forward(self, rows: Tensor) -> Tensor:
        [encoder] = self.shared
        # Caching the embeddings is worth the memory only in bf16, where it saves a cast in each batch.
        multiply = self.matmul if encoder.precision == "bf16" else functional.linear
        with encoder.autocast():
            return multiply(rows, encoder.word_vectors, self.bias).float()
