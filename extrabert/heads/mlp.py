"""A stack of hidden layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from extrabert.deferred import nn
from extrabert.errors import require_count, require_rate
from extrabert.heads.head import TaskHead, register_head

if TYPE_CHECKING:
    pass


@register_head("mlp")
@dataclass(frozen=True)
class MLP(TaskHead):
    """`depth` blocks of dropout, linear, batch norm and ReLU; then dropout and the output layer.

    Attributes:
        output_dropout: The rate before the output layer, where it differs from `dropout`.
    """

    depth: int = 1
    width: int = 256
    dropout: float = 0.1
    batch_norm: bool = True
    output_dropout: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("depth", self.depth)
        require_count("width", self.width)
        require_rate("dropout", self.dropout)
        require_rate("output_dropout", self.output_dropout or 0)

    def build(self, width: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs in [width] + [self.width] * (self.depth - 1):
            # Batch norm would subtract a bias again, so it could never learn.
            layers += [nn.Dropout(self.dropout), nn.Linear(inputs, self.width, bias=not self.batch_norm)]
            layers += [nn.BatchNorm1d(self.width), nn.ReLU()] if self.batch_norm else [nn.ReLU()]
        last_rate = self.dropout if self.output_dropout is None else self.output_dropout
        return nn.Sequential(*layers, nn.Dropout(last_rate), nn.Linear(self.width, outputs))
