"""A head for pairs whose two texts are encoded apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.errors import require, require_choice, require_count, require_rate
from extrabert.heads.head import TaskHead, register_head, unless_checkpoint_says
from extrabert.heads.mlp import MLP
from extrabert.model.vectors import Pooling

_VECTOR_FEATURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "u": lambda u, v: u,
    "v": lambda u, v: v,
    "|u-v|": lambda u, v: (u - v).abs(),
    "u*v": lambda u, v: u * v,
}
_COSINE_FEATURES = ("cosine", "|cosine|")


@register_head("siamese")
@dataclass(frozen=True)
class Siamese(TaskHead):
    """Features of the two texts' vectors `u` and `v`, side by side, under another head.

    Attributes:
        features: Any of "u", "v", "|u-v|", "u*v", "cosine" and "|cosine|". The default ignores a pair's order.
        top: The head that reads the features. Its own `pooling` plays no part.
        projection: Take the cosine after dropout and a shared linear layer of this width.
        projection_dropout: The rate of that dropout.
        cosine_range: Where "cosine" puts -1 and 1.
    """

    features: Sequence[str] = ("|u-v|", "u*v", "cosine")
    top: TaskHead = field(default_factory=lambda: MLP(batch_norm=False))
    projection: int | None = None
    projection_dropout: float = 0.1
    cosine_range: tuple[float, float] = (-1.0, 1.0)
    pooling: Pooling = field(default=unless_checkpoint_says("mean"), kw_only=True)
    siamese: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.features and not isinstance(self.features, str), "features must be a list such as ['u', 'v'].")
        for feature in self.features:
            require_choice("siamese feature", feature, [*_VECTOR_FEATURES, *_COSINE_FEATURES])
        require(isinstance(self.top, TaskHead) and not self.top.siamese, "top must be a head such as eb.heads.MLP().")
        require_rate("projection_dropout", self.projection_dropout)
        if self.projection is not None:
            require_count("projection", self.projection)
            require(set(self.features) & set(_COSINE_FEATURES), "A projection needs 'cosine' among the features.")

    def build(self, width: int, outputs: int) -> nn.Module:
        features_width = sum(width if feature in _VECTOR_FEATURES else 1 for feature in self.features)
        return nn.Sequential(_PairFeatures(self, width), self.top.build(features_width, outputs))


class _PairFeatures(nn.Module):
    def __init__(self, head: Siamese, width: int) -> None:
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
        features = [cosines[name] if name in cosines else _VECTOR_FEATURES[name](u, v) for name in self.head.features]
        return torch.cat(features, dim=1)
