"""Collects what steps measure on the device, and reads it only now and then."""

import math
from collections import defaultdict
from itertools import combinations
from statistics import fmean

import torch
from torch import Tensor

from extrabert.reporting.report import Cosine
from extrabert.training.step import StepResult


class StepLog:
    def __init__(self) -> None:
        self._tasks: list[str] = []
        self._losses: list[Tensor] = []
        self._grams: list[tuple[int, list[str], Tensor]] = []

    def add(self, step: int, result: StepResult, *, with_cosines: bool) -> None:
        self._tasks += result.tasks
        self._losses.append(result.losses)
        if with_cosines and result.gram is not None:
            self._grams.append((step, result.tasks, result.gram))

    def take_losses(self) -> dict[str, float]:
        """Each task's mean loss since the last call."""
        by_task = defaultdict(list)
        for task, loss in zip(self._tasks, torch.cat(self._losses).tolist() if self._losses else [], strict=True):
            if math.isfinite(loss):
                by_task[task].append(loss)
        self._tasks, self._losses = [], []
        return {task: fmean(losses) for task, losses in by_task.items()}

    def take_cosines(self) -> list[Cosine]:
        cosines = []
        for step, tasks, gram in self._grams:
            norms = gram.diagonal().sqrt()
            values = (gram / norms / norms[:, None]).tolist()
            pairs = combinations(range(len(tasks)), 2)
            cosines += [Cosine(step, tasks[a], tasks[b], values[a][b]) for a, b in pairs if math.isfinite(values[a][b])]
        self._grams = []
        return cosines
