"""The task and head of a checkpoint that `transformers` fine-tuned."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from extrabert.decoding.sentence_vectors import Pooling
from extrabert.errors import require
from extrabert.heads import Dense, Linear, TaskHead
from extrabert.model import BertEncoder
from extrabert.tasks import Classification, MultiLabel, QuestionAnswering, Regression, Tagging, Task

_KINDS = {"SequenceClassification": "sequences", "TokenClassification": "tagging", "QuestionAnswering": "questions"}


def head_kind_of(settings: Mapping[str, Any]) -> str | None:
    """The name in `Family.heads` of the head that a `config.json` announces."""
    return _KINDS.get(next(iter(settings.get("architectures") or []), "").rpartition("For")[2])


def task_and_weights(kind: str, settings: Mapping[str, Any], encoder: BertEncoder) -> tuple[Task, dict[str, Tensor]]:
    encoder.require_native("Loading a head that transformers fine-tuned")
    weights = encoder.stored_heads[kind]
    require("output.weight" in weights, f"{encoder.name} lacks its head's weights. Load it with eb.BertEncoder.")
    pooling: Pooling = "mean" if kind == "sequences" and settings.get("classifier_pooling") == "mean" else "first"
    head: TaskHead
    if "dense.weight" in weights:
        activation = settings.get("classifier_activation", encoder.config.family.classifier_activation)
        head = Dense(activation, encoder.config.layer_norm_eps if "norm.weight" in weights else None, pooling=pooling)
    else:
        head = Linear(pooling="first")
        weights = {name.replace("output", "1"): tensor for name, tensor in weights.items()}

    count = len(encoder.stored_heads[kind]["output.weight"])
    labels = [(settings.get("id2label") or {}).get(str(index), f"LABEL_{index}") for index in range(count)]
    problem = settings.get("problem_type")
    if kind == "questions":
        return QuestionAnswering(head=head), weights
    if kind == "tagging":
        return Tagging(labels, head=head), weights
    if count == 1:
        return Regression(center=0, scale=1, head=head), weights
    require(problem != "regression", f"{encoder.name} predicts several numbers. Load it with eb.BertEncoder.")
    return (MultiLabel if problem == "multi_label_classification" else Classification)(labels, head=head), weights
