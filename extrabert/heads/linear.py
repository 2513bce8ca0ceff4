"""One linear layer: the default head."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from extrabert.deferred import nn
from extrabert.errors import require_rate
from extrabert.heads.head import TaskHead, register_head

if TYPE_CHECKING:
    pass


@register_head("linear")
@dataclass(frozen=True)
class Linear(TaskHead):
    """Dropout and the output layer."""

    dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_rate("dropout", self.dropout)

    def build(self, width: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Dropout(self.dropout), nn.Linear(width, outputs))
