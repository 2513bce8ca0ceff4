"""The whole model as one function of padded batches, which is the form that other runtimes expect."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model.attention import MASKED
from extrabert.model.packing import PackedBatch
from extrabert.serving.export.source import Model

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Graph(nn.Module):
    """It runs the encoder's own layers. Only attention and pooling know of the padding."""

    def __init__(self, model: Model, tasks: Sequence[str]) -> None:
        super().__init__()
        self.model, self.tasks = model, {name: model.task(name) for name in tasks}

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> tuple[Tensor, ...]:
        encoder, (texts, length) = self.model.encoder, input_ids.shape
        only_first = all(task.reads == "text" and task.head.pooling != "mean" for task in self.tasks.values())
        rows = torch.arange(texts) * length if only_first else torch.arange(texts * length)
        attention, positions = partial(_padded_attention, attention_mask), torch.arange(length).repeat(texts)
        unused = rows, rows, 0  # The graph pools by itself, so it needs no spans.
        batch = PackedBatch(input_ids.flatten(), token_type_ids.flatten(), positions, attention, rows, *unused, length)
        states = list(encoder.hidden_states(batch, only_outputs=only_first))

        outputs = []
        for name, task in self.tasks.items():
            hidden, fork = states[-1], len(encoder.layers) - len(self.model.branch(name))
            if fork < len(encoder.layers):
                above = replace(batch, start=(fork, states[fork]))
                *_, hidden = self.model.encoder_of(name).hidden_states(above, only_outputs=only_first)
            hidden = hidden.unflatten(0, (texts, 1 if only_first else length))
            if task.reads == "tokens":
                vectors = hidden.flatten(0, 1)
            elif task.reads == "masks":
                vectors = hidden[input_ids == encoder.tokenizer.special_tokens[encoder.tokenizer.mask_token]]
            elif task.head.pooling == "mean":
                vectors = (hidden * attention_mask[..., None]).sum(1) / attention_mask.sum(1, True)
            else:
                vectors = hidden[:, 0]
            if task.head.siamese:
                # Neighbouring rows are a pair. A last odd one is paired with itself, so that any batch can run.
                vectors = vectors[torch.arange((texts + 1) // 2 * 2).clamp(max=texts - 1)]
            served = task.served(self.model.apply_head(name, vectors))
            outputs.append(served.unflatten(0, (texts, length)) if task.reads == "tokens" else served)
        return tuple(outputs)


def _padded_attention(
    real: Tensor, qkv: Tensor, dropout_rate: float, window: int | None, position_bias: Tensor | None
) -> Tensor:
    texts, length = real.shape
    query, key, value = qkv.unflatten(0, (texts, length)).permute(2, 0, 3, 1, 4).unbind()
    visible = real[:, None, None].bool()
    if window is not None:
        places = torch.arange(length)
        visible = visible & ((places[:, None] - places).abs() <= window)
    scores = query @ key.mT * query.shape[-1] ** -0.5 + torch.where(visible, 0.0, MASKED)
    scores = scores if position_bias is None else scores + position_bias
    return (functional.softmax(scores, -1) @ value).transpose(1, 2).flatten(0, 1)
