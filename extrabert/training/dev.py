"""Answering a task's dev examples during a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from extrabert import processes
from extrabert.data.example import in_chunks
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Task
from extrabert.tasks.task import Answer, rows_by_example
from extrabert.training.feed import Feed

_EXAMPLES_BETWEEN_PAUSES = 512


@dataclass(frozen=True)
class Answered:
    task: Task
    """With the values that the dev examples settle, which the answers already use."""
    answers: list[Answer]
    scores: dict[str, float]
    outputs: torch.Tensor | None
    """The head's own, for a task that calibrates."""


def answer_dev(model: MultiTaskModel, name: str, feed: Feed, pause: Callable[[], None]) -> Answered:
    """Each process answers its share, and all gather every answer, so that each example counts once."""
    task, labels = feed.task, [example.label for example in feed.dev]
    calibrates = type(task).calibrate is not Task.calibrate

    def finish(task: Task, outputs: torch.Tensor, items: Any) -> list[Any]:
        return rows_by_example(outputs, items) if calibrates else task.answer(outputs, items)

    rank, count, results = processes.rank(), processes.count(), list[Any]()
    for chunk in in_chunks(feed.encoded_dev, _EXAMPLES_BETWEEN_PAUSES * count):
        shares = processes.gather(model.map_outputs({name: chunk[rank::count]}, finish)[name])
        results += [shares[at % count][at // count] for at in range(len(chunk))]
        pause()
    outputs = torch.from_numpy(np.concatenate(results)) if calibrates else None
    if outputs is not None:
        task = task.calibrate(outputs, labels)
        sizes = [sum(map(len, chunk)) for chunk in in_chunks(results, _EXAMPLES_BETWEEN_PAUSES)]
        chunks = zip(outputs.split(sizes), in_chunks(feed.encoded_dev, _EXAMPLES_BETWEEN_PAUSES), strict=True)
        results = [answer for part, items in chunks for answer in task.answer(part, items)]
    return Answered(task, results, task.score([answer for answer, _ in results], labels), outputs)
