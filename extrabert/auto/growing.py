"""Rules for a trained model that gets more tasks or more labels."""

from collections.abc import Mapping
from dataclasses import replace

from extrabert.auto.plan import Plan
from extrabert.auto.recipe import Given
from extrabert.errors import require_choice, require_count
from extrabert.multitask import MultiTaskModel

OwnLayers = int | Mapping[str, int] | None


def layers_by_task(own_layers: OwnLayers, plan: Plan) -> dict[str, int]:
    if own_layers is None:
        return {}
    by_task = own_layers if isinstance(own_layers, Mapping) else dict.fromkeys(plan.tasks, own_layers)
    for name, count in by_task.items():
        require_choice("task in own_layers:", name, plan.tasks)
        require_count("own_layers", count, least=0)
    return dict(by_task)


def keeping_old_answers(given: Given, plan: Plan, model: MultiTaskModel, chosen: Mapping[str, int]) -> Given:
    """The shared layers are frozen. The tasks with data learn in layers of their own, or else in their heads alone."""
    settled = {name: count for name, count in model.own_layers.items() if count and name in plan.tasks} | dict(chosen)
    can_branch = plan.is_current and not model.encoder.is_adapted and model.encoder.asked_precision != "int8"
    may_branch = [
        name for name, task in plan.tasks.items() if can_branch and name not in settled and not task.stored_head
    ]
    only_heads = given.frozen or not (may_branch or any(settled.values()))
    return replace(given, frozen=only_heads, keeps_encoder=True, may_branch=() if only_heads else may_branch)
