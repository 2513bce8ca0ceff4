"""Strategies: which tasks are in a step, and how their gradients are weighted."""

from extrabert.gradients.pcgrad import PCGrad
from extrabert.gradients.plans import Step
from extrabert.gradients.sequential import Sequential
from extrabert.gradients.strategy import STRATEGIES, Strategy, Sum, register_strategy
from extrabert.gradients.torchjd import TorchJD
from extrabert.gradients.uncertainty import Uncertainty

__all__ = [
    "STRATEGIES",
    "PCGrad",
    "Sequential",
    "Step",
    "Strategy",
    "Sum",
    "TorchJD",
    "Uncertainty",
    "register_strategy",
]
