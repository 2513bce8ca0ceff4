"""AdamW with warm-up, decay and clipping."""

import math

import torch
from torch import nn

from extrabert.multitask import MultiTaskModel
from extrabert.training.settings import Settings


class Optimizer:
    def __init__(self, model: MultiTaskModel, settings: Settings) -> None:
        self.settings = settings
        encoder_rate = settings.learning_rate or default_learning_rate(model.encoder.width)
        head_rate = settings.head_learning_rate or 10 * encoder_rate
        if model.encoder.frozen:
            head_rate = settings.head_learning_rate or settings.learning_rate or 1e-3
        in_encoder = set(model.encoder.parameters())
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in self.parameters:
            rate = encoder_rate if parameter in in_encoder else head_rate
            # Biases and norms' scales are not decayed.
            groups.setdefault((rate, settings.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
        self.adamw = torch.optim.AdamW(
            [{"params": group, "peak_lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
            fused=True,
        )

    def update(self, progress: float) -> None:
        """Clip and apply the gradients, at `progress` from 0 to 1 through the run. A weight without one stays put."""
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        if not gradients:
            return
        for group in self.adamw.param_groups:
            group["lr"] = group["peak_lr"] * self.settings.rate_factor(progress)
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        # The fused kernel divides by `grad_scale` as it reads, which saves clipping its own pass over the gradients.
        vars(self.adamw)["grad_scale"] = (norm / (self.settings.clip_norm or math.inf)).clamp(min=1)
        self.adamw.step()
        self.adamw.zero_grad()


def default_learning_rate(width: int) -> float:
    """A power law through the rates that work at two widths: 3e-4 at 128 and 4e-5 at 768."""
    return 4e-5 * (768 / width) ** 1.125
