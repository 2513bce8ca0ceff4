"""Rotary positions (Su et al. 2021): each pair of a head's dimensions turns by an angle that grows with position."""

import torch
from torch import Tensor


def rotation(positions: Tensor, head_size: int, theta: float) -> Tensor:
    """The factors of a vector and of that vector with its halves swapped: (2, rows, Q K V, 1, head size).

    V turns by no angle, which is quicker than cutting it from the fused tensor and joining it on again.
    """
    frequencies = 1 / theta ** (torch.arange(0, head_size, 2, device=positions.device) / head_size)
    angles = positions[:, None, None] * frequencies
    angles = torch.stack([angles, angles, torch.zeros_like(angles)], 1)
    cosine, sine = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cosine, cosine], -1), torch.cat([-sine, sine], -1)])


def rotate(vectors: Tensor, factors: Tensor) -> Tensor:
    """Turn (rows, ..., heads, head size). Mixed types would take a CPU several times as long."""
    cosine, sine = factors.to(vectors.dtype)
    return torch.addcmul(vectors * cosine, vectors.roll(vectors.shape[-1] // 2, -1), sine)
