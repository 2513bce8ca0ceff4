"""MPNet (Song et al. 2020): BERT's layers, with a learnt attention bias for the distance between two tokens."""

import math

import torch
from torch import Tensor, nn

from extrabert.model import bert
from extrabert.model.config import MPNetConfig

# `transformers` uses these whatever a checkpoint's config says.
_BUCKETS_A_SIDE, _EXACT_DISTANCES, _FARTHEST = 16, 8, 128


class Embeddings(bert.Embeddings):
    def __init__(self, config: MPNetConfig) -> None:
        super().__init__(config)
        self.distances = nn.Embedding(config.relative_attention_num_buckets, config.num_attention_heads)

    def attention_bias(self, length: int) -> Tensor:
        """Of shape (heads, queries, keys), for all layers. Its top left corner serves a shorter sequence."""
        places = torch.arange(length, device=self.distances.weight.device)
        offsets = places - places[:, None]
        distances = offsets.abs()
        # Near distances have a bucket each. Further ones share buckets that widen logarithmically.
        growth = (distances.clamp(min=1) / _EXACT_DISTANCES).log() / math.log(_FARTHEST / _EXACT_DISTANCES)
        far = (_EXACT_DISTANCES + (growth * (_BUCKETS_A_SIDE - _EXACT_DISTANCES)).long()).clamp(max=_BUCKETS_A_SIDE - 1)
        buckets = torch.where(distances < _EXACT_DISTANCES, distances, far) + _BUCKETS_A_SIDE * (offsets > 0)
        return self.distances(buckets).permute(2, 0, 1)


def build_modules(config: MPNetConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    return Embeddings(config), [bert.Layer(config) for _ in range(config.num_hidden_layers)], nn.Identity()
