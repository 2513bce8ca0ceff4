"""A user's own head and kind of task, written with public names only."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

import extrabert as eb


class Scaled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))
        self.norm = nn.BatchNorm1d(width)

    def forward(self, vectors):
        return self.norm(vectors) * self.gamma


@eb.register_head("wide")
@dataclass(frozen=True)
class Wide(eb.TaskHead):
    hidden: int = 2048
    extras: dict = field(default_factory=lambda: {1: [(2, "$tuple"), float("inf")]})

    def build(self, width, outputs):
        return nn.Sequential(Scaled(width), nn.Linear(width, self.hidden), nn.GELU(), nn.Linear(self.hidden, outputs))


@eb.register_task("count")
@dataclass(frozen=True)
class Count(eb.Task):
    outputs = 1

    def target(self, label):
        return float(label)

    def loss(self, outputs, targets):
        return nn.functional.poisson_nll_loss(outputs[:, 0], targets, reduction="sum")

    def decode(self, outputs, encoded):
        return outputs[:, 0].exp().round().long().tolist()

    def score(self, predictions, labels):
        return {"exact": np.equal(predictions, labels).mean(dtype=np.float32)}
