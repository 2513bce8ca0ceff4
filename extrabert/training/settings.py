"""The numbers that shape a training run."""

import math
from dataclasses import dataclass

from extrabert.errors import require, require_choice, require_count


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keyword arguments of `MultiTaskTrainer`.

    Attributes:
        batch_size: Examples in one optimiser step, over all tasks.
        learning_rate: The encoder's peak rate. The default suits its width.
        head_learning_rate: The heads' peak rate: by default ten times the encoder's. With a frozen encoder the
            default is `learning_rate`, or else 1e-3.
        warmup: The share of the run over which the rates rise from 0.
        decay: After that they fall to 0 ("linear") or stay ("constant").
        weight_decay: AdamW's, on matrices only.
        clip_norm: The largest norm of a step's whole gradient. None turns clipping off.
        seed: Fixes the order of examples and the dropout masks.
    """

    batch_size: int = 32
    learning_rate: float | None = None
    head_learning_rate: float | None = None
    warmup: float = 0.1
    decay: str = "linear"
    weight_decay: float = 0.01
    clip_norm: float | None = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_count("seed", self.seed, least=0)
        require_choice("decay", self.decay, ["linear", "constant"])
        require(0 <= self.warmup < 1, f"warmup is a share of the run, at least 0 and below 1, not {self.warmup}.")
        require(self.weight_decay >= 0, f"weight_decay must be at least 0, not {self.weight_decay}.")
        for name in ("learning_rate", "head_learning_rate", "clip_norm"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be a number above 0, not {value}.")

    def rate_factor(self, progress: float) -> float:
        """The share of the peak learning rate at `progress`, from 0 to 1, through the run."""
        if progress < self.warmup:
            return progress / self.warmup
        return (1 - progress) / (1 - self.warmup) if self.decay == "linear" else 1.0
