"""The contract of a head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self, cast

from extrabert.decoding.sentence_vectors import POOLINGS, Pooling
from extrabert.deferred import nn, torch
from extrabert.errors import require_choice
from extrabert.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor


class _Default(str):
    """A pooling that the user did not choose, and so a checkpoint's own may replace."""


def unless_checkpoint_says(pooling: Pooling) -> Pooling:
    return cast(Pooling, _Default(pooling))


@dataclass(frozen=True)
class Boundaries:
    """Which example each of a head's input rows belongs to.

    >>> eb.heads.Boundaries(torch.tensor([0, 0, 1]), examples=2).mean(torch.tensor([[1.0], [3.0], [5.0]])).tolist()
    [[2.0], [5.0]]
    """

    example_of_row: Tensor
    examples: int

    def mean(self, rows: Tensor) -> Tensor:
        """One row for each example: the mean of its own."""
        zeros = rows.new_zeros(self.examples, rows.shape[1])
        counts = zeros[:, :1].index_add(0, self.example_of_row, torch.ones_like(rows[:, :1]))
        return zeros.index_add(0, self.example_of_row, rows) / counts.clamp(min=1)


@dataclass(frozen=True, kw_only=True)
class TaskHead(ABC):
    """A recipe for a task's own layers. It holds no weights, and is saved as its registered name and its fields.

    Attributes:
        pooling: The sentence vector that the head reads: the "first" token's, BERT's "pooler" or the "mean" of all.
            On a checkpoint from `sentence-transformers`, the default is the one that it was trained for.
        siamese: Set this on a subclass to have a pair's texts encoded apart instead of as one joint sequence.
        sees_boundaries: Set this on a subclass whose module takes `Boundaries` as a second argument, to pool the
            windows of a long text or to compare an example's tokens.
    """

    pooling: Pooling = field(default=unless_checkpoint_says("first"))
    siamese: ClassVar[bool] = False
    sees_boundaries: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_choice("pooling", self.pooling, POOLINGS)

    def with_default_pooling(self, pooling: Pooling | None) -> Self:
        return replace(self, pooling=pooling) if pooling and isinstance(self.pooling, _Default) else self

    @abstractmethod
    def build(self, width: int, outputs: int) -> nn.Module:
        """Return a module from (rows, width) to (rows, outputs). A siamese head's input is (rows, 2, width)."""


HEADS: Registry[TaskHead] = Registry("head", TaskHead)
register_head = HEADS.register
