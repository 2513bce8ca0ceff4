"""Training: sampling, the step, the loop, resuming, reports, and `train`."""

from extrabert.training.callbacks import Callback, JsonLinesLog, TensorBoard
from extrabert.training.comparing import compare
from extrabert.training.comparison import Comparison
from extrabert.training.one_call import train
from extrabert.training.report import Report
from extrabert.training.trainer import MultiTaskTrainer

__all__ = ["Callback", "Comparison", "JsonLinesLog", "MultiTaskTrainer", "Report", "TensorBoard", "compare", "train"]
