"""A run's hyperparameters."""

import math
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from extrabert.errors import quoted, require, require_choice, require_count


def _may_change(default: Any) -> Any:
    """A setting that changes at most the dropout masks, so a resumed run may change it."""
    return field(default=default, compare=False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keyword arguments of `MultiTaskTrainer` and `train`. The manual's page on training explains each."""

    batch_size: int = 32
    learning_rate: float | None = None
    head_learning_rate: float | None = None
    layer_decay: float = 1.0
    frozen_layers: int = 0
    warmup: float = 0.1
    decay: str = "linear"
    weight_decay: float = 0.01
    clip_norm: float | None = 1.0
    seed: int = 0
    evaluate_every: int | None = None
    keep_best: str | None = "overall"
    patience: int | None = None
    tokens_per_pass: int | None = _may_change(None)
    activation_checkpointing: bool = _may_change(False)
    cosines_every: int | None = _may_change(None)
    checkpoint_minutes: float = _may_change(5.0)

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_count("seed", self.seed, least=0)
        require_count("frozen_layers", self.frozen_layers, least=0)
        require_choice("decay", self.decay, ["linear", "constant"])
        for name in ("evaluate_every", "patience", "tokens_per_pass", "cosines_every"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        for name in ("learning_rate", "head_learning_rate", "clip_norm"):
            if getattr(self, name) is not None:
                require_positive(name, getattr(self, name))
        require_positive("layer_decay", self.layer_decay)
        for name, limit in [("warmup", 1), ("weight_decay", math.inf), ("checkpoint_minutes", math.inf)]:
            value = getattr(self, name)
            wanted = "a share of the run, at least 0 and below 1" if limit == 1 else "a number of at least 0"
            is_valid = isinstance(value, Real) and 0 <= float(value) < limit
            require(is_valid, f"{name} must be {wanted}, not {quoted(value)}.")

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        for name in given:
            require_choice("setting", name, [setting.name for setting in fields(cls)])
        return cls(**given)

    def rate_factor(self, progress: float) -> float:
        """The share of the peak learning rate at `progress`, from 0 to 1, through the run."""
        if progress < self.warmup:
            return progress / self.warmup
        return (1 - progress) / (1 - self.warmup) if self.decay == "linear" else 1.0


def require_positive(name: str, value: Any) -> None:
    is_valid = isinstance(value, Real) and 0 < float(value) < math.inf
    require(is_valid, f"{name} must be a number above 0, not {quoted(value)}.")
