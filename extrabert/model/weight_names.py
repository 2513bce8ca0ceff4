"""Every foreign weight name, and the translation between a hub checkpoint's tensors and ours."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from extrabert.errors import require

# Several foreign modules under one of ours are stacked along their first dimension.
_MODULES = {
    "embeddings.words": ["embeddings.word_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
}
_LAYER_MODULES = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "output_norm": ["output.LayerNorm"],
}


def modernised(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the prefix that checkpoints with a head have, and rename TensorFlow's LayerNorm weights."""
    renamed = {}
    for name, tensor in stored.items():
        modern = re.sub(r"LayerNorm\.gamma$", "LayerNorm.weight", name.removeprefix("bert."))
        renamed[re.sub(r"LayerNorm\.beta$", "LayerNorm.bias", modern)] = tensor
    return renamed


def has_pooler(stored: Mapping[str, Tensor]) -> bool:
    return any(name.startswith("pooler.") for name in stored)


def from_foreign(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return an fp32 copy for each of our `wanted` tensors. Nothing is ever filled in at random."""
    weights = {}
    for ours, template in wanted.items():
        names = _foreign_names(ours)
        shape = (len(template) // len(names), *template.shape[1:])
        for name in names:
            require(name in stored, f"The checkpoint lacks the tensor {name}. Download or save it again.")
            require(
                stored[name].shape == shape,
                f"The tensor {name} has shape {tuple(stored[name].shape)}, but config.json asks for {shape}. "
                "Use the config.json that belongs to these weights.",
            )
        weights[ours] = torch.cat([stored[name].float() for name in names])
    return weights


def to_foreign(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for ours, tensor in weights.items():
        names = _foreign_names(ours)
        stored.update(zip(names, tensor.chunk(len(names)), strict=True))
    return stored


def _foreign_names(ours: str) -> list[str]:
    module, _, parameter = ours.rpartition(".")
    if layer := re.fullmatch(r"layers\.(\d+)\.(\w+)", module):
        return [f"encoder.layer.{layer[1]}.{name}.{parameter}" for name in _LAYER_MODULES[layer[2]]]
    return [f"{name}.{parameter}" for name in _MODULES[module]]
