"""ModernBERT (Warner et al. 2024): rotary positions, sliding-window attention, pre-norm, and a gated feed-forward."""

import torch
from torch import Tensor, nn

from extrabert.model.config import ACTIVATIONS, ModernBertConfig
from extrabert.model.packing import PackedBatch


class Embeddings(nn.Module):
    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.norm = _norm(config)
        self.dropout = nn.Dropout(config.embedding_dropout)

    def forward(self, batch: PackedBatch) -> Tensor:
        return self.dropout(self.norm(self.words(batch.ids)))


class Layer(nn.Module):
    def __init__(self, config: ModernBertConfig, index: int) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        is_local = config.layer_types[index] == "sliding_attention"
        self.window = config.local_attention // 2 if is_local else None
        self.theta = config.local_rope_theta if is_local else config.global_rope_theta
        self.attention_norm = _norm(config) if index else nn.Identity()
        self.qkv = nn.Linear(width, 3 * width, config.attention_bias)
        self.attention_out = nn.Linear(width, width, config.attention_bias)
        self.attention_dropout = nn.Dropout(config.attention_probs_dropout_prob)
        self.feed_norm = _norm(config)
        self.up = nn.Linear(width, 2 * config.intermediate_size, config.mlp_bias)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.down = nn.Linear(config.intermediate_size, width, config.mlp_bias)

    def forward(self, hidden: Tensor, batch: PackedBatch, only_outputs: bool = False) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(1, (3, self.config.num_attention_heads, -1))
        dropout_rate = self.config.attention_probs_dropout_prob if self.training else 0.0
        attended = batch.attend(_rotate(qkv, batch, self.theta), dropout_rate, self.window, only_outputs).flatten(1)
        hidden = hidden.index_select(0, batch.output_tokens) if only_outputs else hidden
        return self.feed_forward(hidden, attended)

    def feed_forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + self.attention_dropout(self.attention_out(attended))
        values, gate = self.up(self.feed_norm(hidden)).chunk(2, 1)
        return hidden + self.down(self.dropout(ACTIVATIONS[self.config.hidden_act](values) * gate))


def build_modules(config: ModernBertConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    return Embeddings(config), [Layer(config, index) for index in range(config.num_hidden_layers)], _norm(config)


def _norm(config: ModernBertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.norm_bias)


def _rotate(qkv: Tensor, batch: PackedBatch, theta: float) -> Tensor:
    """Rotary positions (Su et al. 2021). V turns by an angle of 0, which is quicker than splitting it off."""
    size = qkv.shape[-1]
    if theta not in batch.rotary_factors:
        frequencies = 1 / theta ** (torch.arange(0, size, 2, device=qkv.device) / size)
        angles = batch.positions[:, None, None] * frequencies
        angles = torch.stack([angles, angles, torch.zeros_like(angles)], 1)
        cosine, sine = angles.cos().to(qkv.dtype), angles.sin().to(qkv.dtype)
        batch.rotary_factors[theta] = torch.cat([cosine, cosine], -1), torch.cat([-sine, sine], -1)
    cosine, sine = batch.rotary_factors[theta]
    return torch.addcmul(qkv * cosine, qkv.roll(size // 2, -1), sine)
