"""BERT's layers, on packed rows of shape (tokens, width)."""

from torch import Tensor, nn
from torch.nn import functional

from extrabert.model.attention import Attention
from extrabert.model.config import ACTIVATIONS, BertConfig
from extrabert.model.dropout import dropout
from extrabert.model.packing import PackedBatch


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, batch: PackedBatch) -> Tensor:
        summed = self.words(batch.ids) + self.segments(batch.segments) + self.positions(batch.positions)
        return dropout(self.norm(summed), self.config.hidden_dropout_prob if self.training else 0)


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.up = nn.Linear(width, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, hidden: Tensor, attention: Attention, rows: Tensor | None = None) -> Tensor:
        """Compute every row, or only `rows`. Those still attend to all the tokens of their sequence."""
        config = self.config
        hidden_rate = config.hidden_dropout_prob if self.training else 0.0
        attention_rate = config.attention_probs_dropout_prob if self.training else 0.0
        heads = (config.num_attention_heads, config.hidden_size // config.num_attention_heads)

        if rows is None:
            attended = attention(self.qkv(hidden).unflatten(1, (3, *heads)), attention_rate)
        else:
            sizes = [config.hidden_size, 2 * config.hidden_size]
            for_query, for_rest = zip(self.qkv.weight.split(sizes), self.qkv.bias.split(sizes), strict=True)
            key_value = functional.linear(hidden, *for_rest).unflatten(1, (2, *heads))
            hidden = hidden.index_select(0, rows)
            attended = attention(key_value, attention_rate, functional.linear(hidden, *for_query).unflatten(1, heads))

        hidden = self.attention_norm(hidden + dropout(self.attention_out(attended.flatten(1)), hidden_rate))
        fed = self.down(ACTIVATIONS[config.hidden_act](self.up(hidden)))
        return self.output_norm(hidden + dropout(fed, hidden_rate))
