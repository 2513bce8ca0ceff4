"""What an export needs of a `MultiTaskModel`."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from extrabert.inference.provenance import Provenance
from extrabert.inference.scores import Scores
from extrabert.model import BertEncoder
from extrabert.tasks import Encoded, Task
from extrabert.tasks.rows import Row

PROBES = ["A cat [MASK].", "The long film was very dull and [MASK], and it ran on. " * 12, "Good", "It is a dog"]
"""Texts of several lengths, on which graphs are compared with the model."""


class Model(Protocol):
    """On the CPU, in fp32 and in eval mode."""

    encoder: BertEncoder
    provenance: dict[str, Provenance]
    scores: Scores | None

    def task(self, name: str) -> Task: ...
    def branch(self, name: str) -> nn.ModuleList: ...
    def encoder_of(self, name: str) -> BertEncoder: ...
    def head(self, name: str) -> nn.Module: ...
    def summarise(self, scores: dict[str, dict[str, float]]) -> Scores: ...
    def apply_head(self, name: str, vectors: Tensor, items: Sequence[Encoded] = ()) -> Tensor: ...
    def __call__(self, rows: Sequence[Row]) -> dict[str, Tensor]: ...
