"""Rotary positions (Su et al. 2021): each pair of a head's dimensions turns by an angle that grows with position."""

import torch
from torch import Tensor


def rotation(positions: Tensor, head_size: int, theta: float) -> Tensor:
    """For each row, the factors of a vector and of that vector with its halves swapped: (2, rows, head size)."""
    frequencies = 1 / theta ** (torch.arange(0, head_size, 2, device=positions.device) / head_size)
    angles = positions[:, None] * frequencies
    cosine, sine = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cosine, cosine], 1), torch.cat([-sine, sine], 1)])


def rotate(vectors: Tensor, factors: Tensor) -> Tensor:
    """Turn (rows, ..., head size), in fp32."""
    cosine, sine = factors.unflatten(1, (vectors.shape[0], *[1] * (vectors.ndim - 2)))
    return torch.addcmul(vectors * cosine, vectors.roll(vectors.shape[-1] // 2, -1), sine).to(vectors.dtype)
