"""The trainer that users call: it checks their input and sets a run up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from extrabert import distributed
from extrabert.data import Reading, Split, Splits
from extrabert.errors import quote_list, quoted, require, require_choice
from extrabert.gradients import Strategy, Sum
from extrabert.log import logger, showing_progress
from extrabert.model.hardware import weights_on_host
from extrabert.model.modes import trained_by_this_thread
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data
from extrabert.multitask.provenance import splits_for
from extrabert.reporting.report import Report
from extrabert.storage.folders import reserved
from extrabert.training.callbacks import Callback, ProgressBar
from extrabert.training.checkpoints import Checkpoints, identify
from extrabert.training.dev_rows import RunRows
from extrabert.training.loop import TrainingLoop
from extrabert.training.sampler import samplers_for
from extrabert.training.schedule import Budget, Schedule
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData
from extrabert.training.validate import validate_scores, validate_task


class MultiTaskTrainer:
    """Trains a model on several tasks at once. Further keyword arguments are `Settings`, such as `batch_size`.

    Under `torchrun`, the processes share each step with no change to the program.

    >>> model = eb.MultiTaskModel(encoder, {"sentiment": eb.Classification(["negative", "positive"])})
    >>> eb.MultiTaskTrainer(model, batch_size=16).fit({"sentiment": reviews}, max_steps=10).steps
    10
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
        self.share_rows = self.strategy.can_share_rows
        self.progress = progress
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
            dev: Gives or replaces a task's dev examples. Those that the weights learn, now or earlier, are not scored.
            checkpoint: A folder to save the run's state in: as it goes, and on Ctrl-C.
            resume: Carry on from that folder's checkpoint, if it has one.
        """
        model, settings = self.model, self.settings
        require(checkpoint is not None or not resume, "resume=True needs the run's folder. Give it as checkpoint=.")
        require(
            model.encoder.precision != "int8" or model.encoder.frozen,
            "int8 cannot train the encoder. Freeze it, or use precision='auto'.",
        )
        budget = Budget(epochs, max_steps, minutes)
        splits = self._splits(data, {} if dev is None else dev)
        rows = RunRows(splits, model.tasks, model.encoder.learnt_rows, model.provenance)
        tasks = {
            name: TaskData(name, model.tasks[name], splits[name], model.encoder.tokenizer, rows) for name in splits
        }
        for name, task_data in tasks.items():
            validate_task(model, name, task_data)
        self.strategy.reset()
        self.strategy.require_tasks(list(tasks))
        checkpoints = checkpoint if isinstance(checkpoint, Checkpoints | None) else Checkpoints(checkpoint)
        began_apart = resume and checkpoints is not None and checkpoints.draws_tasks_apart()
        samplers = samplers_for(tasks, settings.seed, share_rows=self.share_rows and not began_apart)
        sizes = {name: len(sampler) for name, sampler in samplers.items()}
        schedule = Schedule(self.strategy, sizes, settings.batch_size, budget)
        distributed.initialize(model.encoder.device)
        for name, task_data in tasks.items():
            validate_scores(model, name, task_data)

        folder = checkpoints.folder if checkpoints else None
        with showing_progress(self.progress), self._encoder_set_up(), reserved(folder):
            identity = identify(model, self.strategy, settings, schedule.budget, tasks, samplers)
            run = TrainingLoop(
                model, self.strategy, settings, tasks, samplers, schedule, self.callbacks, checkpoints, identity
            )
            # Under a frozen encoder, tasks without data here answer just as before.
            earlier_scores = model.scores.tasks if model.scores and model.encoder.frozen else {}
            with trained_by_this_thread(run.learning_modules), _undone_without_a_step(model, run, resume):
                run.begin(resume=resume)
                self._mark_as_trained(splits, tasks, rows)
                model.report = report = run.train()
            if rows.unrecorded_tasks and report.scores:
                report.notes.append(
                    f"The encoder's earlier training on {quote_list(sorted(rows.unrecorded_tasks))} left no record of "
                    "its rows. If it had any of these dev rows, their scores are too high."
                )
                logger.warning(report.notes[-1])
            kept = {name: scores for name, scores in earlier_scores.items() if name not in tasks}
            every_score = kept | (report.scores.tasks if report.scores else {})
            model.scores = model.summarise(every_score) if every_score else None
            for name, task_data in tasks.items():
                if stored_head := task_data.task.stored_head:
                    model.encoder.stored_heads[stored_head] = weights_on_host(model.head(name))
                    model.encoder.learnt_rows = model.encoder.learnt_rows.merged(model.provenance[name].learnt_rows)
        distributed.reset_write_counter()
        return report

    def _splits(self, data: Mapping[str, Data], dev: Mapping[str, Data]) -> dict[str, Splits]:
        require(isinstance(data, Mapping) and data, "Give each task's examples by name, as in {'sentiment': sst}.")
        require(isinstance(dev, Mapping), "Give dev examples by their task's name, as in dev={'sentiment': examples}.")
        for name in data:
            self.model.task(name)
        for name in dev:
            require_choice("task in dev", name, data)
        return {name: splits_for(name, data[name], dev.get(name), self.model.provenance) for name in data}

    def _mark_as_trained(self, splits: Mapping[str, Splits], tasks: Mapping[str, TaskData], rows: RunRows) -> None:
        """Before the first step, so that an interrupted run leaves no stale scores or records."""
        model = self.model
        model.tasks |= {name: data.task for name, data in tasks.items()}
        model.untrained -= tasks.keys()
        model.scores = None
        rows.remember_in(model)
        for name, part in splits.items():
            if isinstance(part.train, Split) and part.train.reading != Reading():
                model.provenance[name] = replace(model.provenance[name], reading=part.train.reading)
        if not model.encoder.frozen:
            model.encoder.standardisers = {}

    @contextmanager
    def _encoder_set_up(self) -> Iterator[None]:
        """Apply the settings that change the encoder, for the length of a run."""
        encoder, count = self.model.encoder, self.settings.frozen_layers
        require(count <= len(encoder.layers), f"frozen_layers is {count}, but the encoder has {len(encoder.layers)}.")
        lowest = [encoder.embeddings, *list(encoder.layers)[:count]] if count else []
        encoder.activation_checkpointing = self.settings.activation_checkpointing
        try:
            with temporarily_frozen(lowest):
                yield
        finally:
            encoder.activation_checkpointing = False
            self.model.training = False


@contextmanager
def _undone_without_a_step(model: MultiTaskModel, run: TrainingLoop, resume: bool) -> Iterator[None]:
    """If the block fails before its first update, put back all that setting the run up has changed."""
    encoder = model.encoder
    records = dict(model.tasks), set(model.untrained), model.scores, dict(model.provenance)
    encoder_records = encoder.standardisers, encoder.learnt_rows
    # Resuming loads other weights, and a forward pass moves batch norm's statistics.
    changing = model if resume else model.heads
    weights = weights_on_host(changing)
    run.on_first_update = weights.clear
    try:
        yield
    except BaseException:
        if not run.has_updated:
            model.tasks, model.untrained, model.scores, model.provenance = records
            encoder.standardisers, encoder.learnt_rows = encoder_records
            changing.load_state_dict(weights)
        raise


@contextmanager
def temporarily_frozen(modules: Sequence[nn.Module]) -> Iterator[None]:
    held = [parameter for module in modules for parameter in module.parameters() if parameter.requires_grad]
    for parameter in held:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in held:
            parameter.requires_grad = True
