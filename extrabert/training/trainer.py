"""The trainer that users call: it checks their input and sets a run up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from extrabert import processes
from extrabert.data.example import as_examples
from extrabert.errors import quoted, require, require_choice
from extrabert.gradients import Strategy, Sum
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data, train_of
from extrabert.training.callbacks import Callback, ProgressBar
from extrabert.training.checkpoints import Checkpoints, identify
from extrabert.training.feed import Feed
from extrabert.training.holdout import checksum
from extrabert.training.rehearsal import rehearse
from extrabert.training.report import Report
from extrabert.training.run import Run
from extrabert.training.schedule import Budget, Schedule
from extrabert.training.settings import Settings


class MultiTaskTrainer:
    """Trains a model on several tasks at once. Further keyword arguments are `Settings`, such as `batch_size`.

    Under `torchrun`, the processes share each step with no change to the program.

    >>> report = MultiTaskTrainer(model, strategy=PCGrad(main="sentiment"), batch_size=32).fit(data, epochs=3)
    """

    def __init__(
        self,
        model: MultiTaskModel,
        strategy: Strategy | None = None,
        *,
        callbacks: Sequence[Callback] = (),
        progress: bool = True,
        **settings: Any,
    ) -> None:
        self.model = model
        self.strategy = Sum() if strategy is None else strategy
        require(isinstance(self.strategy, Strategy), f"strategy must be like eb.Sum(), not {quoted(strategy)}.")
        self.settings = Settings.of(settings)
        self.callbacks = [*callbacks, *([ProgressBar()] if progress else [])]

    def fit(
        self,
        data: Mapping[str, Data],
        epochs: int | None = None,
        *,
        dev: Mapping[str, Data] | None = None,
        max_steps: int | None = None,
        minutes: float | None = None,
        checkpoint: str | Path | Checkpoints | None = None,
        resume: bool = False,
    ) -> Report:
        """Train on each named task's splits or plain examples, and end on the weights that score best on dev.

        Args:
            epochs, max_steps, minutes: The run ends at the first that it reaches, and the learning rates are
                scheduled to match. With none of them it takes three epochs.
            dev: Gives or replaces a task's dev examples.
            checkpoint: A folder to save the run's state in: after each epoch, every few minutes, and on Ctrl-C.
            resume: Carry on from that folder's checkpoint, if it has one.
        """
        model, settings = self.model, self.settings
        require(checkpoint is not None or not resume, "resume=True needs the run's folder. Give it as checkpoint=.")
        require(
            model.encoder.precision != "int8" or model.encoder.frozen,
            "int8 cannot train the encoder. Freeze it, or use precision='auto'.",
        )
        budget = Budget(epochs, max_steps, minutes)
        feeds = self._feeds(data, dev or {})
        for name, feed in feeds.items():
            rehearse(model, name, feed)
        self.strategy.reset()
        sizes = {name: len(feed) for name, feed in feeds.items()}
        schedule = Schedule(self.strategy, sizes, settings.batch_size, budget)
        checkpoints = checkpoint if isinstance(checkpoint, Checkpoints | None) else Checkpoints(checkpoint)
        processes.join(model.encoder.device)

        with self._encoder_set_up():
            identity = identify(model, self.strategy, settings, schedule.budget, feeds)
            run = Run(model, self.strategy, settings, feeds, schedule, self.callbacks, checkpoints, identity)
            run.begin(resume=resume)
            model.tasks |= {name: feed.task for name, feed in feeds.items()}
            model.untrained -= feeds.keys()
            model.held_out = {name: kept for name, kept in model.held_out.items() if name not in feeds}
            earlier_scores, model.scores = model.scores, None
            if model.encoder.frozen:
                for feed in feeds.values():
                    feed.keep_vectors(model)
            else:
                model.encoder.standardisers = {}
            model.report = report = run.train()
            model.scores = report.scores
            if model.encoder.held_out and not model.encoder.frozen:
                model.encoder.held_out -= {
                    checksum(example) for part in data.values() for example in as_examples(train_of(part))
                }
            if earlier_scores and model.encoder.frozen:
                # Tasks without data here answer just as before.
                kept = {name: scores for name, scores in earlier_scores.tasks.items() if name not in feeds}
                if every_score := kept | (report.scores.tasks if report.scores else {}):
                    model.scores = model.summarise(every_score)
        processes.realign()
        return report

    def _feeds(self, data: Mapping[str, Data], dev: Mapping[str, Data]) -> dict[str, Feed]:
        require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'sentiment': sst}.")
        tasks = {name: self.model.task(name) for name in data}
        for name in dev:
            require_choice("task in dev", name, data)
        tokenizer, seed = self.model.encoder.tokenizer, self.settings.seed
        return {name: Feed(name, task, data[name], dev.get(name), tokenizer, seed) for name, task in tasks.items()}

    @contextmanager
    def _encoder_set_up(self) -> Iterator[None]:
        """Apply the settings that change the encoder, for the length of a run."""
        encoder, count = self.model.encoder, self.settings.frozen_layers
        require(count <= len(encoder.layers), f"frozen_layers is {count}, but the encoder has {len(encoder.layers)}.")
        lowest = [encoder.embeddings, *list(encoder.layers)[:count]] if count else []
        encoder.activation_checkpointing = self.settings.activation_checkpointing
        try:
            with held_fixed(lowest):
                yield
        finally:
            encoder.activation_checkpointing = False
            self.model.eval()


@contextmanager
def held_fixed(modules: Sequence[nn.Module]) -> Iterator[None]:
    held = [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]
    for parameter in held:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad = True
