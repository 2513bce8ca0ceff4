"""Heads: small frozen recipes for the layers between the encoder's vectors and a task's outputs."""

from extrabert.heads.dense import Dense
from extrabert.heads.embedding import Embedding
from extrabert.heads.head import HEADS, Boundaries, TaskHead, register_head
from extrabert.heads.linear import Linear
from extrabert.heads.mlp import MLP
from extrabert.heads.siamese import Siamese

__all__ = ["HEADS", "MLP", "Boundaries", "Dense", "Embedding", "Linear", "Siamese", "TaskHead", "register_head"]
