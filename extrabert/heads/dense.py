"""The hidden layer that the hub's checkpoints put before their outputs."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from extrabert.deferred import nn
from extrabert.errors import require_choice, require_rate
from extrabert.heads.head import TaskHead, register_head

if TYPE_CHECKING:
    pass

_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "tanh")


@register_head("dense")
@dataclass(frozen=True)
class Dense(TaskHead):
    """A linear layer as wide as the encoder and an activation; then dropout and the output layer.

    Attributes:
        norm_eps: Adds layer norm, with this epsilon, after the activation.
    """

    activation: str = "tanh"
    norm_eps: float | None = None
    dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("activation", self.activation, _ACTIVATIONS)
        require_rate("dropout", self.dropout)

    def build(self, width: int, outputs: int) -> nn.Module:
        return self.with_output(width, width, nn.Linear(width, outputs))

    def with_output(self, width: int, hidden_width: int, output: nn.Module) -> nn.Module:
        from extrabert.heads.modules import Activation

        norm = nn.Identity() if self.norm_eps is None else nn.LayerNorm(hidden_width, self.norm_eps)
        hidden = OrderedDict(dense=nn.Linear(width, hidden_width), activation=Activation(self.activation), norm=norm)
        return nn.Sequential(hidden | OrderedDict(dropout=nn.Dropout(self.dropout), output=output))
