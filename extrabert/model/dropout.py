"""Dropout that is cheap on a CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LEVELS = 1 << 16


def dropout(values: Tensor, rate: float) -> Tensor:
    """Zero each element with probability `rate` and scale the rest, as `torch.nn.functional.dropout` does.

    torch's CPU generator is slow, so it gives only a seed here, which numpy expands to 16 bits for each element. A mask
    thus depends on nothing but the state of torch's generator: seeding or restoring that state repeats the mask.
    """
    if rate == 0:
        return values
    if not values.is_cpu or torch.compiler.is_compiling():
        return functional.dropout(values, rate)
    size = values.numel()
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-size // 4)).view(np.uint16)[:size]
    threshold = min(round(rate * _LEVELS), _LEVELS - 1)
    keep = torch.from_numpy((bits >= threshold).view(np.uint8)).view(values.shape)
    return (values * keep.to(values.dtype)).mul_(_LEVELS / (_LEVELS - threshold))
