"""The translation between a hub checkpoint's tensors and ours."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from extrabert.errors import require
from extrabert.model.families import Family


def with_standard_names(family: Family, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Drop the prefix that checkpoints with a head have, and rename TensorFlow's LayerNorm weights."""
    renamed = {}
    for name, tensor in stored.items():
        modern = re.sub(r"LayerNorm\.gamma$", "LayerNorm.weight", name.removeprefix(family.prefix))
        renamed[re.sub(r"LayerNorm\.beta$", "LayerNorm.bias", modern)] = tensor
    return renamed


def has_pooler(family: Family, stored: Mapping[str, Tensor]) -> bool:
    return "pooler" in family.modules and any(name.startswith("pooler.") for name in stored)


def stored_heads(family: Family, stored: Mapping[str, Tensor], *, tied: bool) -> dict[str, dict[str, Tensor]]:
    heads = {job: _stored_head(modules, stored) for job, modules in family.heads.items()}
    # Our masked LM head is tied to the embeddings, so it cannot use an untied one.
    heads.setdefault("words", {}).pop("output.weight", None)
    return heads if tied else heads | {"words": {}}


def _stored_head(modules: Mapping[str, str], stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy of the tensors that the checkpoint has of these modules, or none unless it has some of each."""
    names = {f"{ours}.{part}": f"{theirs}.{part}" for ours, theirs in modules.items() for part in ("weight", "bias")}
    found = {ours: stored[name].to(torch.float32, copy=True) for ours, name in names.items() if name in stored}
    return found if {name.partition(".")[0] for name in found} == set(modules) else {}


def from_hub_names(family: Family, stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return an fp32 copy for each of our `wanted` tensors. Nothing is ever filled in at random."""
    layer_prefix = family.modules["layers.{}.qkv"][0].partition("{}")[0]
    used = {name for ours in wanted for name in _hub_names(family, ours)}
    unused = sorted(name for name in stored.keys() - used if name.startswith(layer_prefix) and name.endswith("weight"))
    require(
        not unused,
        f"The checkpoint has layers that config.json lacks, with the tensor {next(iter(unused), '')}. "
        "Use the config.json that belongs to these weights.",
    )
    weights = {}
    for ours, template in wanted.items():
        names = _hub_names(family, ours)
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


def to_hub_names(family: Family, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    stored: dict[str, Tensor] = {}
    for ours, tensor in weights.items():
        names = _hub_names(family, ours)
        stored.update(zip(names, tensor.chunk(len(names)), strict=True))
    return stored


def _hub_names(family: Family, ours: str) -> list[str]:
    module, _, parameter = ours.rpartition(".")
    names = family.modules[re.sub(r"\d+", "{}", module)]
    return [f"{name}.{parameter}".format(*re.findall(r"\d+", module)) for name in names]
