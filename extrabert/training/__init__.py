"""`MultiTaskTrainer`. `loop.py` has the training loop, and `step.py` computes one step's gradient."""

from extrabert.training.callbacks import Callback, JsonLinesLog, TensorBoard
from extrabert.training.trainer import MultiTaskTrainer

__all__ = ["Callback", "JsonLinesLog", "MultiTaskTrainer", "TensorBoard"]
