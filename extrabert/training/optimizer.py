"""AdamW with warm-up, decay, clipping and loss scaling. It skips a step whose gradient is not finite."""

import math
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from extrabert import distributed
from extrabert.model import hardware
from extrabert.multitask import MultiTaskModel
from extrabert.training.feature_cache import trains_only_heads
from extrabert.training.settings import Settings

_FIRST_LOSS_SCALE = 2.0**14
_STEPS_TO_DOUBLE_SCALE = 1000


class Optimizer:
    """All its counters are tensors on the model's device, so that an update never waits for the device.

    Attributes:
        loss_scale: What the loss must be multiplied by. It is 1, except in fp16.
        skipped, skipped_in_a_row: Steps whose gradient was not finite.
    """

    def __init__(self, model: MultiTaskModel, settings: Settings) -> None:
        self.settings = settings
        self.parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        rate_of = peak_rates(model, settings)
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in self.parameters.values():
            # Biases and norms' scales are not decayed.
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((rate_of[parameter], decay), []).append(parameter)
        self.adamw = torch.optim.AdamW(
            [{"params": group, "peak_lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
            fused=True,
        )
        self._scales_loss = model.encoder.precision == "fp16"
        first = [_FIRST_LOSS_SCALE if self._scales_loss else 1.0, 0, 0, 0]
        self._counters = torch.tensor(first, dtype=torch.float32, device=model.encoder.device)
        self.loss_scale, self.skipped, self.skipped_in_a_row, self._since_skip = self._counters

    def update(self, progress: float) -> Tensor:
        """Apply the gradients at `progress`, from 0 to 1, through the run, and return whether they were finite.

        A weight without a gradient stays put: no decay, and no momentum.
        """
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        if not gradients:
            return self._counters.new_ones((), dtype=torch.bool)
        for group in self.adamw.param_groups:
            group["lr"] = group["peak_lr"] * self.settings.rate_factor(progress)
        scaled_norm = nn.utils.get_total_norm(gradients, foreach=not self._counters.is_mps)
        finite = scaled_norm.isfinite()
        divisor = torch.maximum(self.loss_scale, scaled_norm / (self.settings.clip_norm or math.inf))
        if hardware.fused_adamw_can_skip(divisor.device):
            # As under torch's GradScaler, the fused kernel divides and skips. So clipping needs no pass of its own.
            vars(self.adamw).update(grad_scale=divisor, found_inf=(~finite).float())
            self.adamw.step()
        elif finite:
            for gradient in gradients:
                gradient.div_(divisor)
            self.adamw.step()
        self.adamw.zero_grad()
        self._count(finite)
        return finite

    def state_dict(self) -> dict[str, Tensor]:
        moments = {
            f"{name}/{key}": value
            for name, parameter in self.parameters.items()
            for key, value in self.adamw.state.get(parameter, {}).items()
        }
        return {"counters": self._counters, **moments}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._counters.copy_(state["counters"].float())
        for path, value in state.items():
            name, _, key = path.rpartition("/")
            if name:
                self.adamw.state[self.parameters[name]][key] = value.to(self._counters.device, copy=True)

    def _count(self, finite: Tensor) -> None:
        self.skipped += ~finite
        self.skipped_in_a_row.add_(1).mul_(~finite)
        if self._scales_loss:
            self._since_skip.add_(1).mul_(finite)
            grows = self._since_skip % _STEPS_TO_DOUBLE_SCALE == 0
            self.loss_scale.mul_(torch.where(finite, 1.0 + grows, 0.5)).clamp_(2.0**-4, 2.0**24)


def peak_rates(model: MultiTaskModel, settings: Settings) -> dict[nn.Parameter, float]:
    encoder = model.encoder
    encoder_rate = settings.learning_rate or default_learning_rate(encoder.width)
    usual_head_rate = max(encoder_rate, min(10 * encoder_rate, 1.5e-3))
    rates: dict[nn.Parameter, float] = {}
    for name in model.tasks:
        usual = settings.learning_rate or 1e-3 if trains_only_heads(model, [name]) else usual_head_rate
        rates |= dict.fromkeys(model.head(name).parameters(), settings.head_learning_rate or usual)
    rates |= dict.fromkeys(encoder.parameters(), encoder_rate)
    for stack in [[encoder.embeddings, *encoder.layers], *(list(model.branch(name)) for name in model.tasks)]:
        for depth, module in enumerate(reversed(stack)):
            rates |= dict.fromkeys(module.parameters(), encoder_rate * settings.layer_decay**depth)
    return rates


def default_learning_rate(width: int) -> float:
    """A power law through the rates that work at two widths: 4e-4 at 128 and 4e-5 at 768."""
    return 4e-5 * (768 / width) ** 1.285


class BatchNormSync:
    """Keeps the heads' buffers, such as batch norm's statistics, equal across processes."""

    def __init__(self, model: MultiTaskModel) -> None:
        self._kept = {name: [(b, b.clone()) for b in model.head(name).buffers()] for name in model.tasks}

    def synchronise(self, tasks: Iterable[str], finite: Tensor) -> None:
        """After a step, give every process the same statistics; after a skipped step, those from before it."""
        for buffer, before in (pair for name in tasks for pair in self._kept[name]):
            if distributed.world_size() > 1 and buffer.is_floating_point():
                # Averaging the change, and not the value, leaves a constant buffer exactly as it was.
                change = buffer - before
                distributed.all_reduce_sum(change)
                buffer.copy_(before + change / distributed.world_size())
            else:
                distributed.broadcast(buffer)
            before.copy_(buffer.copy_(torch.where(finite, buffer, before)))
