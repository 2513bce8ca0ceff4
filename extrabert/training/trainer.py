"""The training loop."""

import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from tqdm.auto import tqdm

from extrabert.errors import quoted, require, require_choice, require_count
from extrabert.gradients import Step, Strategy, Sum
from extrabert.multitask import MultiTaskModel, Scores
from extrabert.multitask.model import Data
from extrabert.training.feed import Feed
from extrabert.training.optimizer import Optimizer
from extrabert.training.report import Evaluation, Report, TaskUsage
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients


class MultiTaskTrainer:
    """Trains a model on several tasks at once. `Settings` describes the further keyword arguments.

    >>> report = MultiTaskTrainer(model, strategy=PCGrad(main="sentiment"), batch_size=32).fit(data, epochs=3)
    """

    def __init__(
        self, model: MultiTaskModel, strategy: Strategy | None = None, *, progress: bool = True, **settings: Any
    ) -> None:
        self.model = model
        self.strategy = Sum() if strategy is None else strategy
        require(isinstance(self.strategy, Strategy), f"strategy must be like eb.Sum(), not {quoted(strategy)}.")
        self.settings = Settings(**settings)
        self.progress = progress

    def fit(self, data: Mapping[str, Data], epochs: int = 3, *, dev: Mapping[str, Data] | None = None) -> Report:
        """Train on each named task's splits or plain examples. `dev` gives or replaces a task's dev examples."""
        started = time.monotonic()
        require_count("epochs", epochs)
        feeds = self._feeds(data, dev or {})
        plans = [self._plan(feeds, epoch, epochs) for epoch in range(epochs)]
        self.model.tasks |= {name: feed.task for name, feed in feeds.items()}
        optimizer = Optimizer(self.model, self.settings)
        self.model.zero_grad()
        report, total = Report(), sum(map(len, plans))

        with tqdm(total=total, unit="step", disable=not self.progress) as bar:
            for epoch, plan in enumerate(plans, 1):
                losses = defaultdict(list)
                self.model.train()
                for step in plan:
                    batch = {name: feeds[name].draw(count) for name, count in step.items()}
                    for name, loss in compute_gradients(
                        self.model, self.strategy, batch, self.settings.seed, report.steps
                    ).items():
                        losses[name].append(loss)
                    optimizer.update((report.steps + 0.5) / total)
                    report.steps += 1
                    bar.update()
                means = {name: torch.stack(values).mean().item() for name, values in losses.items()}
                report.history.append(Evaluation(report.steps, epoch, means, self._score(feeds)))
                if self.progress and report.scores:
                    bar.write(f"Dev scores after epoch {epoch}:\n{report.scores}", file=sys.stderr)

        self.model.eval()
        for name, feed in feeds.items():
            cut = sum(item.cut for item in [*feed.encoded_train, *feed.encoded_dev])
            report.usage[name] = TaskUsage(len(feed.train), feed.drawn, max(0, len(feed.train) - feed.drawn), cut)
        report.seconds = time.monotonic() - started
        return report

    def _feeds(self, data: Mapping[str, Data], dev: Mapping[str, Data]) -> dict[str, Feed]:
        require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'sentiment': sst}.")
        tasks = {name: self.model.task(name) for name in data}
        for name in dev:
            require_choice("task in dev", name, data)
        tokenizer, seed = self.model.encoder.tokenizer, self.settings.seed
        return {name: Feed(name, task, data[name], dev.get(name), tokenizer, seed) for name, task in tasks.items()}

    def _plan(self, feeds: Mapping[str, Feed], epoch: int, epochs: int) -> list[Step]:
        sizes = {name: len(feed.train) for name, feed in feeds.items()}
        return list(self.strategy.plan(sizes, self.settings.batch_size, epoch, epochs))

    def _score(self, feeds: Mapping[str, Feed]) -> Scores | None:
        scores = {
            name: feed.task.score(self.model.predict_encoded(name, feed.encoded_dev), [e.label for e in feed.dev])
            for name, feed in feeds.items()
            if feed.dev
        }
        return self.model.summarise(scores) if scores else None
