"""The trainer that users call: it checks their input and sets a run up."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from extrabert import distributed
from extrabert.data import Splits
from extrabert.errors import quoted, require, require_choice
from extrabert.gradients import Strategy, Sum
from extrabert.inference.examples import Data
from extrabert.inference.provenance import splits_for
from extrabert.log import showing_progress
from extrabert.model.hardware import weights_on_host
from extrabert.model.modes import trained_by_this_thread
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Report
from extrabert.storage.folders import reserved
from extrabert.training.callbacks import Callback, ProgressBar
from extrabert.training.checkpoints import Checkpoints, identify
from extrabert.training.feature_cache import trains_only_heads, with_cached_layers, with_cached_vectors
from extrabert.training.loop import TrainingLoop
from extrabert.training.run_data import RunData
from extrabert.training.sampler import samplers_for
from extrabert.training.schedule import Budget, Schedule
from extrabert.training.settings import Settings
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
        require(checkpoint is not None or not resume, "resume=True needs the run's folder. Give it as checkpoint=.")
        budget = Budget(epochs, max_steps, minutes)
        checkpoints = checkpoint if isinstance(checkpoint, Checkpoints | None) else Checkpoints(checkpoint)
        splits = self._splits(data, {} if dev is None else dev)
        return self.run(RunData(self.model, splits), budget, checkpoints, resume)

    def run(
        self, data: RunData, budget: Budget, checkpoints: Checkpoints | None, resume: bool, *, cached_layers: int = 0
    ) -> Report:
        # For `eb.train`, which has prepared the data already, and may have the frozen layers' output cached.
        model, settings, tasks = self.model, self.settings, data.tasks
        require(
            model.encoder.precision != "int8" or trains_only_heads(model, tasks),
            "int8 cannot train the encoder. Freeze it, or use precision='auto'.",
        )
        for name, task_data in tasks.items():
            validate_task(model, name, task_data)
        self.strategy.reset()
        self.strategy.require_tasks(list(tasks))
        began_apart = resume and checkpoints is not None and checkpoints.draws_tasks_apart()
        samplers = samplers_for(tasks, settings.seed, share_rows=self.share_rows and not began_apart)
        cached_layers = min(cached_layers, *(model.branch(name).depth(model.encoder) for name in tasks))
        for sampler in samplers.values():
            if trains_only_heads(model, tasks):
                sampler.cache(partial(with_cached_vectors, model))
            elif cached_layers:
                sampler.cache(partial(with_cached_layers, model.encoder, cached_layers))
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
            with trained_by_this_thread(run.learning_modules), _undone_without_a_step(model, run, resume):
                run.begin(resume=resume)
                data.mark_as_trained(model)
                report = run.train()
            data.record_result(model, report)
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

    @contextmanager
    def _encoder_set_up(self) -> Iterator[None]:
        """Apply the settings that change the encoder, for the length of a run."""
        encoder, count = self.model.encoder, self.settings.frozen_layers
        for name in ("frozen_layers", "layer_decay", "activation_checkpointing"):
            if getattr(self.settings, name) != getattr(Settings(), name):
                encoder.require_native(name)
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
