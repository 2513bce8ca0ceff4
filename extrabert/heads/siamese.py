"""A head for pairs whose two texts are encoded apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from extrabert.decoding.sentence_vectors import Pooling
from extrabert.deferred import nn
from extrabert.errors import require, require_choice, require_count, require_rate
from extrabert.heads.head import TaskHead, register_head, unless_checkpoint_says
from extrabert.heads.mlp import MLP

if TYPE_CHECKING:
    pass

_VECTOR_FEATURES = ("u", "v", "|u-v|", "u*v")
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
        from extrabert.heads.modules import PairFeatures

        features_width = sum(width if feature in _VECTOR_FEATURES else 1 for feature in self.features)
        return nn.Sequential(PairFeatures(self, width), self.top.build(features_width, outputs))
