"""Dropout that is cheap on a CPU, where drawing a number for each element would cost up to a fifth of a step."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_STARTS = 1 << 22


class MaskDropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        usable = self.training and values.is_cpu and not torch.compiler.is_compiling()
        return dropout(values, self.p) if usable else super().forward(values)


def dropout(values: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate`, and scale the rest.

    The mask is a slice of one long random mask, and torch's generator only chooses where it starts. Seeding or
    restoring that generator therefore repeats the mask.
    """
    if rate == 0:
        return values
    start, size = int(torch.randint(_STARTS, ())), values.numel()
    return values * _long_mask(rate, values.dtype).first(_STARTS + size)[start : start + size].view(values.shape)


class _LongMask:
    """An endless sequence of zeros and scales. It is the same however far it has been drawn."""

    def __init__(self, rate: float, dtype: torch.dtype) -> None:
        # bf16 rounds the scale. The share that is kept follows it, so that the mean stays 1.
        self.scale = torch.tensor(1 / (1 - rate), dtype=dtype).item()
        self.drawn = torch.empty(0, dtype=dtype)

    def first(self, count: int) -> Tensor:
        if len(self.drawn) < count:
            draws = np.random.default_rng(0).random(count + count // 2, np.float32)
            with torch.inference_mode(False):
                self.drawn = torch.from_numpy(draws * self.scale < 1).to(self.drawn.dtype).mul_(self.scale)
        return self.drawn[:count]


_long_mask = lru_cache(maxsize=8)(_LongMask)
