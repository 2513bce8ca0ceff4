"""One encoder with a head for each task: predicting, scoring, saving and loading."""

from extrabert.inference.scores import Scores
from extrabert.multitask.model import MultiTaskModel

__all__ = ["MultiTaskModel", "Scores"]
