"""The contract of a head."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from extrabert.errors import require, require_choice
from extrabert.model.features import POOLINGS, Pooling
from extrabert.registry import Registry


@dataclass(frozen=True, kw_only=True)
class TaskHead(ABC):
    """A recipe for a task's own layers. It holds no weights, and is saved as its registered name and its fields.

    Attributes:
        pooling: The sentence vector that the head reads: the "first" token's, BERT's "pooler" or the "mean" of all.
        siamese: Set this on a subclass to have a pair's texts encoded apart instead of as one joint sequence.
    """

    pooling: Pooling = "first"
    siamese: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_choice("pooling", self.pooling, POOLINGS)

    @abstractmethod
    def build(self, width: int, outputs: int) -> nn.Module:
        """Return a module from (rows, width) to (rows, outputs). A siamese head's input is (rows, 2, width)."""


def require_rate(name: str, rate: float) -> None:
    require(0 <= rate < 1, f"{name} must be at least 0 and below 1, not {rate}.")


HEADS: Registry[TaskHead] = Registry("head", TaskHead)
register_head = HEADS.register
