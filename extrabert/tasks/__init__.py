"""Kinds of task: how an example is encoded, what its loss is, and how outputs become answers and scores."""

from extrabert.tasks.classification import Classification
from extrabert.tasks.regression import Regression
from extrabert.tasks.task import TASKS, Encoded, Task, register_task

__all__ = ["TASKS", "Classification", "Encoded", "Regression", "Task", "register_task"]
