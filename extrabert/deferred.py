"""torch, imported on first use. Tasks and heads take it from here, so that an exported model answers without it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["functional", "nn", "torch"]


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import torch
    from torch import nn
    from torch.nn import functional
else:
    torch, nn, functional = map(_Module, ["torch", "torch.nn", "torch.nn.functional"])
