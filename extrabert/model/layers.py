"""BERT's layers, on packed rows of shape (tokens, width)."""

from collections.abc import Callable

from torch import Tensor, nn

from extrabert.model.config import BertConfig
from extrabert.model.dropout import add_dropped, dropout
from extrabert.model.packing import PackedBatch
from extrabert.model.projection import Projection
from extrabert.model.rotary import rotate


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size) if config.type_vocab_size else None
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, batch: PackedBatch) -> Tensor:
        summed = self.words(batch.ids)
        if self.segments is not None:
            summed = summed + self.segments(batch.segments.clamp(max=self.config.type_vocab_size - 1))
        summed = summed + self.positions(batch.positions + self.config.first_position)
        return dropout(self.norm(summed), self.config.hidden_dropout_prob if self.training else 0)


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.qkv = Projection(width, 3 * width)
        self.attention_out = Projection(width, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.up = Projection(width, config.intermediate_size, activation=config.hidden_act)
        self.down = Projection(config.intermediate_size, width)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.compiled: Callable[..., Tensor] | None = None

    def forward(self, hidden: Tensor, batch: PackedBatch, only_read_rows: bool = False) -> Tensor:
        """Compute every row, or only those that heads read. These still attend to all the tokens of their sequence."""
        rate = self.config.attention_probs_dropout_prob if self.training else 0.0
        attended = attend(self.qkv, hidden, batch, only_read_rows, rate)
        if only_read_rows:
            hidden = hidden.index_select(0, batch.read_rows).float()
        elif hidden.is_cpu:
            # A norm follows each sum, so bf16 loses little here, and it halves the traffic to memory.
            hidden = hidden.to(attended.dtype)
        return self.compiled(self, hidden, attended) if self.compiled else self.feed_forward(hidden, attended)

    def feed_forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention, which treats each token alone."""
        rate = self.config.hidden_dropout_prob if self.training else 0.0
        attention_rate = rate * self.config.family.drops_attention_output
        hidden = self.attention_norm(add_dropped(hidden, self.attention_out(attended), attention_rate))
        return self.output_norm(add_dropped(hidden, self.down(self.up(hidden)), rate))


def attend(
    qkv: Projection,
    hidden: Tensor,
    batch: PackedBatch,
    only_read_rows: bool,
    dropout_rate: float,
    theta: float | None = None,
    reach: int | None = None,
) -> Tensor:
    """Project to Q, K and V, and attend. `theta` turns on rotary positions, and `reach` makes attention local."""
    width, rows = hidden.shape[1], batch.read_rows
    heads = (width // batch.head_size, batch.head_size)

    def positioned(fused: Tensor) -> Tensor:
        return fused if theta is None else rotate(fused, batch.rotation(theta)[:, :, -fused.shape[1] :])

    if not only_read_rows or reach is not None:
        attended = batch.attention(positioned(qkv(hidden).unflatten(1, (3, *heads))), dropout_rate, reach=reach)
        return (attended.index_select(0, rows) if only_read_rows else attended).flatten(1)

    query = qkv(hidden.index_select(0, rows), stop=width).unflatten(1, heads)
    if theta is not None:
        query = rotate(query, batch.rotation(theta)[:, rows, 0])
    key_value = positioned(qkv(hidden, start=width).unflatten(1, (2, *heads)))
    return batch.read_attention(key_value, dropout_rate, query).flatten(1)
