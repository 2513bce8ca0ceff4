"""`eb.train`, and the decisions that it makes for the user."""

from extrabert.auto.train import train

__all__ = ["train"]
