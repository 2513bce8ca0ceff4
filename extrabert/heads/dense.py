"""The hidden layer that the hub's checkpoints put before their outputs."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from extrabert.errors import require, require_choice, require_rate
from extrabert.heads.head import TaskHead, register_head
from extrabert.model.config import ACTIVATIONS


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
        require_choice("activation", self.activation, ACTIVATIONS)
        require_rate("dropout", self.dropout)

    def build(self, width: int, outputs: int) -> nn.Module:
        return self.with_output(width, nn.Linear(width, outputs))

    def with_output(self, width: int, output: nn.Module) -> nn.Module:
        norm = nn.Identity() if self.norm_eps is None else nn.LayerNorm(width, self.norm_eps)
        hidden = OrderedDict(dense=nn.Linear(width, width), activation=_Activation(self.activation), norm=norm)
        return nn.Sequential(hidden | OrderedDict(dropout=nn.Dropout(self.dropout), output=output))


def load_stored(module: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Give a head a checkpoint's weights. A bias that the checkpoint does without is zero."""
    weights = {}
    for name, own in module.state_dict().items():
        weights[name] = stored.get(name, torch.zeros_like(own if name.endswith("bias") else own[:0]))
        require(weights[name].shape == own.shape, f"The checkpoint's head has no {name} that fits its config.json.")
    module.load_state_dict(weights)


class _Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, values: Tensor) -> Tensor:
        return ACTIVATIONS[self.name](values)
