"""Training: sampling, the step, the optimiser, the loop and its report."""

from extrabert.training.report import Report
from extrabert.training.trainer import MultiTaskTrainer

__all__ = ["MultiTaskTrainer", "Report"]
