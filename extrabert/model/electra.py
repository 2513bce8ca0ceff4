"""ELECTRA (Clark et al. 2020): BERT, but its embeddings may be narrower than its layers."""

from dataclasses import replace

from torch import Tensor, nn

from extrabert.model import bert
from extrabert.model.config import ElectraConfig
from extrabert.model.packing import PackedBatch


class Embeddings(bert.Embeddings):
    def __init__(self, config: ElectraConfig) -> None:
        narrow, width = config.embedding_size, config.hidden_size
        super().__init__(replace(config, hidden_size=narrow, num_attention_heads=1))
        self.widen = nn.Identity() if narrow == width else nn.Linear(narrow, width)

    def forward(self, batch: PackedBatch) -> Tensor:
        return self.widen(super().forward(batch)).float()


def build_modules(config: ElectraConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    return Embeddings(config), [bert.Layer(config) for _ in range(config.num_hidden_layers)], nn.Identity()
