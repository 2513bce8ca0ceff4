"""Kinds of task: how an example is encoded, what its loss is, and how outputs become answers and scores."""

from extrabert.tasks.classification import Classification
from extrabert.tasks.masked_lm import MaskedLM
from extrabert.tasks.multi_label import MultiLabel
from extrabert.tasks.next_sentence import NextSentence
from extrabert.tasks.question_answering import QuestionAnswering
from extrabert.tasks.regression import Regression
from extrabert.tasks.retrieval import Retrieval
from extrabert.tasks.tagging import Tagging
from extrabert.tasks.task import TASKS, Encoded, Task, register_task

__all__ = [
    "TASKS",
    "Classification",
    "Encoded",
    "MaskedLM",
    "MultiLabel",
    "NextSentence",
    "QuestionAnswering",
    "Regression",
    "Retrieval",
    "Tagging",
    "Task",
    "register_task",
]
