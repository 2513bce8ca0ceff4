"""Where ModernBERT (Warner et al. 2024) differs: rotary positions, local attention, norms first, and a gate."""

from collections.abc import Callable

from torch import Tensor, nn

from extrabert.model.config import ACTIVATIONS, ModernBertConfig
from extrabert.model.dropout import dropout
from extrabert.model.layers import attend
from extrabert.model.packing import PackedBatch
from extrabert.model.projection import Projection


def modern_norm(config: ModernBertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.norm_bias)


class ModernEmbeddings(nn.Module):
    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.norm = modern_norm(config)

    def forward(self, batch: PackedBatch) -> Tensor:
        return dropout(self.norm(self.words(batch.ids)), self.config.embedding_dropout if self.training else 0)


class ModernLayer(nn.Module):
    def __init__(self, config: ModernBertConfig, index: int) -> None:
        super().__init__()
        self.config = config
        width, local = config.hidden_size, config.layer_types[index] == "sliding_attention"
        self.reach = config.local_attention // 2 if local else None
        self.theta = config.local_rope_theta if local else config.global_rope_theta
        self.attention_norm = modern_norm(config) if index else nn.Identity()
        self.qkv = Projection(width, 3 * width, config.attention_bias)
        self.attention_out = Projection(width, width, config.attention_bias)
        self.feed_norm = modern_norm(config)
        self.up = Projection(width, 2 * config.intermediate_size, config.mlp_bias)
        self.down = Projection(config.intermediate_size, width, config.mlp_bias)
        self.compiled: Callable[..., Tensor] | None = None

    def forward(self, hidden: Tensor, batch: PackedBatch, only_read_rows: bool = False) -> Tensor:
        rate = self.config.attention_probs_dropout_prob if self.training else 0.0
        attended = attend(self.qkv, self.attention_norm(hidden), batch, only_read_rows, rate, self.theta, self.reach)
        if only_read_rows:
            hidden = hidden.index_select(0, batch.read_rows)
        return self.compiled(self, hidden, attended) if self.compiled else self.feed_forward(hidden, attended)

    def feed_forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        config = self.config
        hidden_rate = config.hidden_dropout_prob if self.training else 0.0
        attention_rate = config.attention_probs_dropout_prob if self.training else 0.0

        hidden = hidden + dropout(self.attention_out(attended), attention_rate)
        values, gate = self.up(self.feed_norm(hidden)).chunk(2, 1)
        return hidden + self.down(dropout(ACTIVATIONS[config.hidden_act](values) * gate, hidden_rate))
