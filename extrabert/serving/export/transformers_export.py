"""One task as a checkpoint of `transformers`, written without that library."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from extrabert.data.learnt_rows import LearntRows
from extrabert.errors import InputError, require
from extrabert.heads import Dense, Linear
from extrabert.model import BertEncoder
from extrabert.model.checkpoints import weight_names
from extrabert.model.checkpoints.extras import Extras
from extrabert.model.checkpoints.files import CONFIG_FILE, WEIGHTS_FILE
from extrabert.serving.export.pooling_layer import SPARE_DIMENSIONS, pooling_layer
from extrabert.storage.folders import save_folder, write_tensors
from extrabert.storage.snapshot import DIGESTS_FILE, write_json
from extrabert.tasks import Classification, MaskedLM, MultiLabel, QuestionAnswering, Regression, Tagging, Task

Weights = dict[str, Tensor]

_ARCHITECTURES = {
    "sequences": "ForSequenceClassification",
    "tagging": "ForTokenClassification",
    "questions": "ForQuestionAnswering",
    "words": "ForMaskedLM",
}
# Small enough that tanh(x) is x to fp32's precision, for any hidden value that has been multiplied by it.
_TANH_SCALE = 2.0**-14
_BELOW_ANY_LOGIT, _WHERE_GELU_IS_STRAIGHT = 128.0, 6.0


def export(
    encoder: BertEncoder,
    name: str,
    task: Task,
    head: nn.Module,
    learnt_rows: LearntRows,
    folder: str | Path,
    overwrite: bool,
) -> None:
    encoder.require_native("export_transformers")
    head_kind, family = _head_kind(name, task), encoder.config.family
    weights = {key: tensor.detach().cpu() for key, tensor in head.state_dict().items()}
    config, layer = encoder.config, Weights()
    if head_kind == "sequences" and _needs_a_pooling_layer(encoder, task):
        layer, reader = pooling_layer(config, weights["1.weight"], weights["1.bias"])
        config = replace(config, num_hidden_layers=config.num_hidden_layers + 1)
        weights = _in_final_units(task, _reading_logits(reader, family.classifier_activation))
    elif head_kind != "words":
        weights = _in_final_units(task, _as_stored_head(encoder, name, task, head_kind, weights))
    stored = weight_names.to_hub_names(family, encoder.state_dict() | layer)
    if head_kind != "sequences" or family.heads[head_kind]["dense"] != "pooler.dense":
        stored = {key: tensor for key, tensor in stored.items() if not key.startswith("pooler.")}
    stored = {family.prefix + key: tensor for key, tensor in stored.items()}
    for key, tensor in weights.items():
        ours, _, parameter = key.partition(".")
        theirs = family.heads[head_kind][ours]
        stored[f"{family.prefix * theirs.startswith('pooler.')}{theirs}.{parameter}"] = tensor
    settings = config.to_json() | _settings(encoder, task, head_kind)

    def write(staging: Path) -> None:
        is_model = (Path(folder).expanduser() / DIGESTS_FILE).exists()
        require(not is_model, f"{folder} holds a saved model or encoder. Export into another folder.")
        write_json(staging / CONFIG_FILE, settings)
        write_tensors(staging / WEIGHTS_FILE, _with_norm_biases(encoder, stored))
        encoder.tokenizer.save(staging)
        Extras(encoder.tokenizer.max_length, learnt_rows=learnt_rows).write(staging)

    save_folder(folder, write, own_if=(), overwrite=overwrite)


def _head_kind(name: str, task: Task) -> str:
    kinds: list[tuple[Any, str]] = [(MaskedLM, "words"), (Tagging, "tagging"), (QuestionAnswering, "questions")]
    is_standard = not (task.custom_methods & {"encode", "decode"} or getattr(task, "sigmoid", False))
    for kind, head_kind in [*kinds, (Classification | MultiLabel | Regression, "sequences")]:
        if isinstance(task, kind) and is_standard:
            return head_kind
    raise InputError(
        f"transformers has no model that answers as {name!r} does. Train it as a built-in kind, with no sigmoid, "
        "or export it to ONNX."
    )


def _needs_a_pooling_layer(encoder: BertEncoder, task: Task) -> bool:
    """MPNet's position bias would make that layer's mean uneven, and ModernBERT can pool by itself."""
    has_room = encoder.config.family.network in ("bert", "electra") and task.outputs + SPARE_DIMENSIONS <= encoder.width
    return type(task.head) is Linear and task.head.pooling == "mean" and has_room


def _reading_logits(reader: Tensor, activation: str) -> Weights:
    """The logits pass through the hidden layer where its activation is a straight line."""
    outputs, width = reader.shape
    scale, shift = (_TANH_SCALE, 0.0) if activation == "tanh" else (1.0, _BELOW_ANY_LOGIT)
    hidden = {"dense.weight": torch.eye(width, outputs) @ reader * scale, "dense.bias": torch.full([width], shift)}
    return hidden | {"output.weight": torch.eye(outputs, width) / scale, "output.bias": torch.full([outputs], -shift)}


def _as_stored_head(encoder: BertEncoder, name: str, task: Task, head_kind: str, weights: Weights) -> Weights:
    """The head's weights under the names of `Family.heads`, with the hidden layer that the family's head has."""
    config, head = encoder.config, task.head
    modules = config.family.heads[head_kind]
    activation = getattr(config, "classifier_activation", config.family.classifier_activation)
    native = Dense(activation, config.layer_norm_eps if "norm" in modules else None)
    poolings = ("first", "mean") if "norm" in modules else ("first",)
    if isinstance(head, Dense) and type(head) is Dense and "dense" in modules and head.pooling in poolings:
        if (head.activation, head.norm_eps) == (native.activation, native.norm_eps):
            return weights
    elif type(head) is Linear and "norm" not in modules:
        output = {key.replace("1.", "output."): tensor for key, tensor in weights.items()}
        if "dense" not in modules:
            return output
        if head.pooling == "pooler" and activation == "tanh":
            return output | {f"dense.{key}": t.cpu() for key, t in encoder.require_pooler().state_dict().items()}
        if head.pooling == "first" and activation in ("tanh", "relu", "gelu"):
            return _through_a_hidden_layer(output["output.weight"], output["output.bias"], activation, encoder)
    wanted = f"Dense({activation!r}, {native.norm_eps}, " if "norm" in modules else "Linear("
    raise InputError(
        f"transformers has no form for the head of {name!r}, {head}. "
        f"Train that task with head=eb.heads.{wanted}pooling='first'), or export it to ONNX."
    )


def _through_a_hidden_layer(weight: Tensor, bias: Tensor, activation: str, encoder: BertEncoder) -> Weights:
    """A hidden layer that changes nothing, because it keeps its values where the activation is a straight line."""
    scale, shift = _TANH_SCALE, torch.zeros(encoder.width)
    if activation != "tanh":
        *_, norm = (module for module in encoder.modules() if isinstance(module, nn.LayerNorm))
        # No output of layer norm can be further below zero.
        scale, shift = 1.0, (norm.weight.abs() * encoder.width**0.5 + norm.bias.abs()).detach().cpu()
        shift += _WHERE_GELU_IS_STRAIGHT * (activation == "gelu")
    hidden = {"dense.weight": torch.eye(encoder.width) * scale, "dense.bias": shift}
    return hidden | {"output.weight": weight / scale, "output.bias": bias - weight @ shift}


def _in_final_units(task: Task, weights: Weights) -> Weights:
    """Fold a classifier's temperature, or a regression's mean and standard deviation, into the output layer.

    A pipeline takes the likeliest label, so offsets for rare classes go in too. Its probabilities then include them.
    """
    scale = 1.0
    shift: Tensor | float = 0.0
    if isinstance(task, Classification):
        scale, shift = 1 / task.tuned_temperature, torch.tensor(task.tuned_offsets or 0.0)
    elif isinstance(task, Regression):
        scale, shift = task.units
    weight, bias = weights["output.weight"], weights["output.bias"]
    return weights | {"output.weight": weight * scale, "output.bias": bias * scale + shift}


def _settings(encoder: BertEncoder, task: Task, head_kind: str) -> dict[str, Any]:
    architecture = encoder.config.family.architecture.removesuffix("Model") + _ARCHITECTURES[head_kind]
    settings: dict[str, Any] = {"architectures": [architecture]}
    if labels := ["value"] if isinstance(task, Regression) else list(map(str, getattr(task, "labels", ()))):
        settings |= {"id2label": dict(enumerate(labels)), "label2id": {label: at for at, label in enumerate(labels)}}
    if isinstance(task, Regression | MultiLabel):
        settings["problem_type"] = "regression" if isinstance(task, Regression) else "multi_label_classification"
    if "norm" in encoder.config.family.heads["sequences"]:
        pooling = "mean" if task.head.pooling == "mean" else "cls"
        settings |= {"classifier_bias": True, "norm_bias": True, "classifier_pooling": pooling}
    return settings


def _with_norm_biases(encoder: BertEncoder, stored: Mapping[str, Tensor]) -> Weights:
    """ModernBERT has one setting for the biases of all its norms. Our head's has one, so the others get zeros."""
    if getattr(encoder.config, "norm_bias", True):
        return dict(stored)
    norms = [key for key in stored if key.endswith("norm.weight")]
    return {key.replace(".weight", ".bias"): torch.zeros(encoder.width) for key in norms} | dict(stored)
