"""BERT (Devlin et al. 2019), from token ids to output vectors. RoBERTa, XLM-R and DistilBERT differ only in config.

Activations have the shape (tokens, width): a batch's sequences lie end to end, with no padding. Only
`batch.attend` knows where each one ends.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from extrabert.model.config import ACTIVATIONS, BertConfig
from extrabert.model.packing import PackedBatch


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocab_size, config.hidden_size, padding_idx=config.pad_token_id)
        self.segments = nn.Embedding(config.type_vocab_size, config.hidden_size) if config.type_vocab_size else None
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, batch: PackedBatch) -> Tensor:
        summed = self.words(batch.ids)
        if self.segments is not None:
            summed = summed + self.segments(batch.segments.clamp(max=self.config.type_vocab_size - 1))
        summed = summed + self.positions(batch.positions + self.config.first_position)
        return self.dropout(self.norm(summed))


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.attention_dropout = nn.Dropout(config.hidden_dropout_prob if config.family.attention_output_dropout else 0)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.up = nn.Linear(width, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, width)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.output_norm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, hidden: Tensor, batch: PackedBatch, only_outputs: bool = False) -> Tensor:
        qkv = self.qkv(hidden).unflatten(1, (3, self.config.num_attention_heads, -1))
        dropout_rate = self.config.attention_probs_dropout_prob if self.training else 0.0
        attended = batch.attend(qkv, dropout_rate, None, only_outputs).flatten(1)
        hidden = hidden.index_select(0, batch.output_tokens).float() if only_outputs else hidden
        return self.feed_forward(hidden, attended)

    def feed_forward(self, hidden: Tensor, attended: Tensor) -> Tensor:
        """Everything after attention, which treats each token alone."""
        hidden = self.attention_norm(hidden + self.attention_dropout(self.attention_out(attended)))
        activated = ACTIVATIONS[self.config.hidden_act](self.up(hidden))
        return self.output_norm(hidden + self.dropout(self.down(activated)))


class Transformer(nn.Module):
    """Embeddings, layers and a final norm. Another architecture, such as ModernBERT, brings its own three."""

    def __init__(self, embeddings: Any, layers: Iterable[nn.Module], final_norm: nn.Module) -> None:
        super().__init__()
        self.embeddings, self.layers, self.final_norm = embeddings, nn.ModuleList(layers), final_norm
        self.activation_checkpointing = False

    def hidden_states(self, batch: PackedBatch, depth: int | None = None, *, only_outputs: bool) -> Iterator[Tensor]:
        """Yield the embeddings, and then the output of each of the first `depth` layers.

        A batch that has a `start` skips the layers below it.
        With `only_outputs`, the last has just the tokens that heads read. That saves most of its layer's work.
        """
        layers = list(self.layers)[:depth]
        if hasattr(self.embeddings, "attention_bias"):
            batch = replace(batch, attention_bias=self.embeddings.attention_bias(batch.longest))
        first, hidden = batch.start or (0, self.embeddings(batch))
        for layer in layers[first:]:
            yield hidden
            if layer is layers[-1]:
                hidden = layer(hidden, batch, only_outputs)
            elif self.activation_checkpointing and torch.is_grad_enabled():
                hidden = checkpoint(layer, hidden, batch, use_reentrant=False)
            else:
                hidden = layer(hidden, batch)
        if only_outputs and not layers:
            hidden = hidden[batch.output_tokens]
        yield self.final_norm(hidden) if len(layers) == len(self.layers) else hidden


def build_modules(config: BertConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    return Embeddings(config), [Layer(config) for _ in range(config.num_hidden_layers)], nn.Identity()
