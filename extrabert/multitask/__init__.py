"""One encoder with a head for each task: predicting, scoring, saving and loading."""

from extrabert.multitask.model import MultiTaskModel
from extrabert.multitask.scores import Scores

__all__ = ["MultiTaskModel", "Scores"]
