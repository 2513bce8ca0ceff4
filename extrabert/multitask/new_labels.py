"""More labels for a trained head."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from extrabert.errors import require
from extrabert.tasks import Classification, MultiLabel, Tagging, Task

# Logits below the mean of the other labels', or below even odds. The new label is never chosen, but is soon learnt.
_BELOW_OTHERS, _BELOW_EVEN_ODDS = 2.0, 5.0


def can_add_labels(task: Task) -> bool:
    return type(task) in (Classification, MultiLabel, Tagging)


@torch.no_grad()
def with_labels(task: Any, head: nn.Module, labels: Sequence[Any]) -> Task:
    """Widen the head's output layer in place, and return the task with these labels after its own."""
    *_, output = head.modules()
    require(
        can_add_labels(task) and isinstance(output, nn.Linear) and output.out_features == task.outputs,
        "Labels can be added to classification, multi-label and tagging tasks whose head ends in a linear layer.",
    )
    assert isinstance(output, nn.Linear)
    require(not isinstance(labels, str) and len(labels), "Give a list of the new labels.")
    offsets = getattr(task, "tuned_offsets", None)
    extended = {"tuned_offsets": (*offsets, *[0.0] * len(labels))} if offsets else {}
    wider = replace(task, labels=[*task.labels, *labels], **extended)
    weight, bias = output.weight.mean(0), output.bias.mean() - _BELOW_OTHERS
    if isinstance(task, MultiLabel):
        weight, bias = torch.zeros_like(weight), torch.full_like(bias, -_BELOW_EVEN_ODDS)
    output.weight = nn.Parameter(torch.cat([output.weight, weight.expand(len(labels), -1)]))
    output.bias = nn.Parameter(torch.cat([output.bias, bias.expand(len(labels))]))
    output.out_features = wider.outputs
    return wider
