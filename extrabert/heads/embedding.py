"""The head of a task that answers with vectors."""

from __future__ import annotations

from dataclasses import dataclass, field

from extrabert.decoding.sentence_vectors import Pooling
from extrabert.deferred import nn
from extrabert.heads.head import TaskHead, register_head, unless_checkpoint_says


@register_head("embedding")
@dataclass(frozen=True)
class Embedding(TaskHead):
    """A linear map that starts as the identity, so that a sentence encoder keeps what it knows."""

    pooling: Pooling = field(default=unless_checkpoint_says("mean"), kw_only=True)

    def build(self, width: int, outputs: int) -> nn.Module:
        from extrabert.heads.modules import NearIdentity

        return NearIdentity(width, outputs)
