"""The whole model as one function of padded batches, which is the form that other runtimes expect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from extrabert.model.block_attention import OUT_OF_SIGHT
from extrabert.model.rotary import rotation

if TYPE_CHECKING:
    from extrabert.multitask.model import MultiTaskModel

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Graph(nn.Module):
    """It runs the encoder's own layers. Only attention and pooling know of the padding."""

    def __init__(self, model: "MultiTaskModel", tasks: Sequence[str]) -> None:
        super().__init__()
        self.model, self.tasks = model, {name: model.tasks[name] for name in tasks}

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> tuple[Tensor, ...]:
        encoder, (texts, length) = self.model.encoder, input_ids.shape
        only_first = all(task.reads == "text" and task.head.pooling != "mean" for task in self.tasks.values())
        rows = torch.arange(texts) * length if only_first else torch.arange(texts * length)
        batch: Any = _PaddedBatch(
            input_ids.flatten(),
            token_type_ids.flatten(),
            torch.arange(length).repeat(texts),
            attention_mask,
            rows,
            encoder.width // encoder.config.num_attention_heads,
        )
        *_, hidden = encoder.states(batch, only_read_rows=only_first)
        hidden = hidden.unflatten(0, (texts, 1 if only_first else length))

        outputs = []
        for name, task in self.tasks.items():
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


@dataclass(frozen=True)
class _PaddedBatch:
    """What the layers ask of a `PackedBatch`."""

    ids: Tensor
    segments: Tensor
    positions: Tensor
    real: Tensor
    read_rows: Tensor
    head_size: int

    def rotation(self, theta: float) -> Tensor:
        return rotation(self.positions, self.head_size, theta)

    def attention(self, fused: Tensor, rate: float, query: Tensor | None = None, reach: int | None = None) -> Tensor:
        texts, length = self.real.shape
        parts = list(fused.unflatten(0, (texts, length)).permute(2, 0, 3, 1, 4).unbind())
        if query is not None:
            parts.insert(0, query[:, :, None])
        visible = self.real[:, None, None].bool()
        if reach is not None:
            places = torch.arange(length)
            visible = visible & ((places[:, None] - places).abs() <= reach)
        scores = parts[0] @ parts[1].mT * self.head_size**-0.5 + torch.where(visible, 0.0, OUT_OF_SIGHT)
        return (functional.softmax(scores, -1) @ parts[2]).transpose(1, 2).flatten(0, 1)

    read_attention = attention
