"""A linear layer fitted to fixed features by L-BFGS, for any task's loss."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]

PENALTIES = (10.0, 2.0, 0.4, 0.08, 0.016)
_ITERATIONS = 20
# Of the median. MiniLM has three constant dimensions, whose rounding errors would otherwise become features.
_LEAST_SPREAD = 0.3
# Of the features' size. Where all texts are alike, the median spread is only rounding too.
_ROUNDING = 0.01


@dataclass(frozen=True)
class LinearFit:
    """`constant` is the best output for a row of which nothing is known."""

    weight: Tensor
    bias: Tensor
    constant: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)

    def softened(self, share: float) -> "LinearFit":
        """With only this share of its outputs' distance from the constant."""
        return LinearFit(share * self.weight, self.constant.lerp(self.bias, share), self.constant)


def fit_path(features: Tensor, targets: Tensor, loss: Loss, outputs: int, width: int) -> Iterator[LinearFit]:
    """A fit for each of `PENALTIES` on the squared weights of standardised features, each started from the last.

    `width` is the encoder's. Features past a multiple of it, such as a cosine, each count as much as a whole vector.
    """
    mean, spread = features.mean(0), features.std(0, correction=0)
    spread = spread.clamp(min=max(_LEAST_SPREAD * float(spread.median()), _ROUNDING * float(mean.abs().mean()), 1e-6))
    spread[: len(spread) // width * width] *= width**0.5
    standardised = (features - mean) / spread
    # Along the principal axes, and scaled by the curvature there, L-BFGS needs a fraction of the iterations.
    variances, axes = torch.linalg.eigh(standardised.T @ standardised)
    variances, axes = variances[-len(features) :].clamp(min=0), axes[:, -len(features) :]
    rotated = torch.cat([standardised @ axes, torch.ones(len(features), 1)], 1)
    curvature = torch.cat([variances, torch.tensor([len(features)])]) * 0.3 / outputs
    is_penalised = torch.arange(len(curvature)) < len(variances)

    constant = _minimise(rotated[:, -1:], targets, loss, torch.zeros(1, outputs), curvature[-1:], torch.full([1], 1e-3))
    solution = torch.cat([torch.zeros(len(variances), outputs), constant])
    for penalty in PENALTIES:
        solution = _minimise(rotated, targets, loss, solution, curvature, torch.where(is_penalised, penalty, 1e-3))
        weight = (axes @ solution[:-1]).T / spread
        yield LinearFit(weight, solution[-1] - weight @ mean, constant[0])


@torch.enable_grad()
def _minimise(
    inputs: Tensor, targets: Tensor, loss: Loss, start: Tensor, curvature: Tensor, penalties: Tensor
) -> Tensor:
    scale = (curvature + penalties).rsqrt()[:, None]
    scaled = (start / scale).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [scaled], max_iter=_ITERATIONS, tolerance_change=1e-4 * len(inputs) ** 0.5, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        weights = scaled * scale
        value = loss(inputs @ weights, targets) + (penalties @ weights.square()).sum() / 2
        value.backward()
        return value.detach()

    optimizer.step(objective)
    # A line search that starts at the minimum can divide zero by zero.
    return scaled.detach() * scale if scaled.isfinite().all() else start
