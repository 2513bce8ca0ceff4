"""The training loop."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict

from torch import nn

from extrabert import distributed
from extrabert.errors import DivergedError, require
from extrabert.gradients import Strategy
from extrabert.interrupts import Interrupts, stop
from extrabert.model import cuda_graphs
from extrabert.model.cpu.memory import keeping_all_freed_memory
from extrabert.model.modes import set_mode
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Evaluation, Losses, Report
from extrabert.training.callbacks import Callback, Entry
from extrabert.training.checkpoints import Checkpoints, Identity, differences, state_of
from extrabert.training.evaluation import BestWeights, DevResult, DevSets, task_report
from extrabert.training.feature_cache import trains_only_heads
from extrabert.training.optimizer import BatchNormSync, Optimizer
from extrabert.training.sampler import Sampler
from extrabert.training.schedule import Schedule
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients
from extrabert.training.step_log import StepLog
from extrabert.training.task_data import TaskData

MAX_SKIPS_IN_A_ROW = 20
# Checkpoints after epochs take at most about this share of a run's time, on a disk that writes this quickly.
_CHECKPOINT_SHARE, _BYTES_WRITTEN_A_SECOND = 0.05, 200e6


class TrainingLoop:
    """One call of `fit`. Every process goes through the same steps, evaluations and pauses."""

    def __init__(
        self,
        model: MultiTaskModel,
        strategy: Strategy,
        settings: Settings,
        tasks: Mapping[str, TaskData],
        samplers: Mapping[str, Sampler],
        schedule: Schedule,
        callbacks: Sequence[Callback],
        checkpoints: Checkpoints | None,
        identity: Identity,
    ) -> None:
        self.model, self.strategy, self.settings = model, strategy, settings
        self.tasks, self.samplers, self.schedule = tasks, samplers, schedule
        self.dev_sets = DevSets(model, tasks)
        self.callbacks = callbacks if distributed.is_main() else []
        self.checkpoints, self.identity = checkpoints, identity
        self.optimizer = Optimizer(model, settings)
        self.best = BestWeights(model, tasks, settings)
        self.step_log = StepLog()
        self.interrupts = Interrupts(hold=checkpoints is not None)
        self.report = Report()
        self.learning_modules: list[nn.Module] = (
            [*map(model.head, tasks)] if model.encoder.frozen else [model.encoder, *model.heads]
        )
        self.only_heads_learn = trains_only_heads(model, tasks)
        self.learning_modules.extend([] if self.only_heads_learn else map(model.branch, tasks))
        self.has_updated = False
        self.on_first_update: Callable[[], None] = lambda: None
        self.evaluation_due = self.finished = False
        self.best_answers: dict[str, DevResult] | None = None
        self.log_every = min(50, max(1, (schedule.total or 1000) // 100))
        self.cosines_every = settings.cosines_every or (self.log_every if strategy.needs_task_gradients else None)

    def begin(self, *, resume: bool) -> None:
        """Restore the checkpoint, or else give every process the weights of rank 0."""
        progress = self.checkpoints.progress(self.identity, resume=resume) if self.checkpoints else None
        step = progress and progress["curves"]["steps"]
        starts = distributed.all_gather(self.identity | {"the checkpoint's step": step})
        for rank, start in enumerate(starts):
            changed = differences(starts[0], start)
            require(not changed, f"From process 0 to process {rank}, {changed}. Give all the same files and settings.")

        if self.checkpoints and progress:
            tensors = self.checkpoints.tensors()
            self.model.load_state_dict(tensors["model"])
            self.optimizer.load_state_dict(tensors["optimizer"])
            self.strategy.load_state_dict(tensors["strategy"])
            self.best.weights = dict(tensors["best"])
            self.report = Report.from_curves(progress["curves"])
            self.evaluation_due, self.finished = progress["evaluation_due"], progress["finished"]
            for name, data in self.tasks.items():
                data.drawn = progress["drawn"][name]
            for name, sampler in self.samplers.items():
                sampler.drawn = sum(self.schedule.step(index).get(name, 0) for index in range(self.report.steps))
        else:
            for tensor in self.model.state_dict().values():
                distributed.broadcast(tensor)
            if self.checkpoints:
                self.checkpoints.save(self.identity)  # Finds an unwritable folder now, and not after an epoch.
        if self.only_heads_learn:
            self.dev_sets.cache_features()

    def train(self) -> Report:
        self.batch_norm = BatchNormSync(self.model)
        self.started, self.saved_at = time.monotonic() - self.report.seconds, self.report.seconds
        self.model.zero_grad()
        self.report.device = self.model.encoder.describe_device()
        chosen = {"encoder": self.model.encoder.name, **asdict(self.schedule.budget), **asdict(self.settings)}
        self.report.settings = {name: value for name, value in chosen.items() if value is not None}
        with self.interrupts, keeping_all_freed_memory(self.model.encoder.device), ExitStack() as started:
            started.callback(cuda_graphs.release, self.model.encoder)
            for callback in self.callbacks:
                callback.on_start(self.report, self.schedule.total)
                started.callback(callback.on_end, self.report)
            if self.evaluation_due:  # A run that was stopped during an evaluation repeats it.
                self._evaluate()
            while not self.finished:
                self._update()
                self._after_update()
                if self.evaluation_due:
                    self._evaluate()
            self._finish()
        return self.report

    def _update(self) -> None:
        """One optimiser step: draw rows, compute their gradient, and apply it."""
        report, settings = self.report, self.settings
        # Scoring, or a callback that embeds, leaves a part in evaluation mode.
        set_mode(self.learning_modules, training=True)
        counts = self.schedule.step(report.steps)
        rows = [row for name, count in counts.items() for row in self.samplers[name].draw(count)]
        with_cosines = self.cosines_every is not None and report.steps % self.cosines_every == 0
        result = compute_gradients(
            self.model,
            self.strategy,
            rows,
            settings.seed,
            report.steps,
            tokens_per_pass=settings.tokens_per_pass,
            loss_scale=self.optimizer.loss_scale,
            want_gram=with_cosines,
            compare_rows=[name for name, data in self.tasks.items() if data.compares_rows],
        )
        if not self.has_updated:
            self.has_updated = True
            self.on_first_update()
        finite = self.optimizer.update(self.schedule.progress(report.steps + 0.5, report.seconds))
        self.batch_norm.synchronise(result.tasks, finite)
        report.steps += 1
        if self.checkpoints:
            state_of(self.strategy)  # State that could not be saved should fail as it arises, and not after an epoch.
        self.step_log.add(report.steps, result, with_cosines=with_cosines)

    def _after_update(self) -> None:
        """Log, decide whether to evaluate or finish, and save a checkpoint if one is due."""
        report, settings = self.report, self.settings
        signal = self._sync_clock_and_signal()
        progress = self.schedule.progress(report.steps, report.seconds)
        epoch_ended = self.schedule.epochs_after(report.steps).is_integer()
        self.finished = progress == 1
        every = settings.evaluate_every
        self.evaluation_due = self.finished or (report.steps % every == 0 if every else epoch_ended)
        if self.evaluation_due or report.steps % self.log_every == 0:
            self._log()
        for callback in self.callbacks:
            callback.on_step(report.steps, progress)
        save = self._saving_is_overdue() or (epoch_ended and self._saving_is_cheap())
        self._checkpoint_or_stop(signal, save=save and not self.evaluation_due)

    def _evaluate(self) -> None:
        report = self.report
        if answers := self._evaluate_tasks():
            scores = self.model.summarise({name: result.scores for name, result in answers.items()})
            evaluation = Evaluation(report.steps, self.schedule.epochs_after(report.steps), scores)
            report.history.append(evaluation)
            self._notify(evaluation)
            if self.best.choose(report.history) is evaluation:
                self.best.remember()
                self.best_answers = answers
            self.finished |= self.best.out_of_patience(report.history)
        self.evaluation_due = False
        signal = self._sync_clock_and_signal()
        # `fit` always leaves a last checkpoint. Where a model is saved next, that would only be written to be deleted.
        is_result = self.finished and not (self.checkpoints and self.checkpoints.notes)
        self._checkpoint_or_stop(signal, save=is_result or self._saving_is_cheap() or self._saving_is_overdue())

    def _evaluate_tasks(self) -> dict[str, DevResult]:
        def pause() -> None:
            if self.evaluation_due:
                self._checkpoint_or_stop(self._sync_clock_and_signal(), save=False)

        return self.dev_sets.evaluate(pause)

    def _finish(self) -> None:
        report = self.report
        if report.history and any(data.dev for data in self.tasks.values()):
            report.best = self.best.choose(report.history)
            if report.best.step != report.steps:
                self.model.load_state_dict(self.best.weights)
        report.skipped_steps = int(self.optimizer.skipped)
        answers = self.best_answers or self._evaluate_tasks()
        self.model.tasks |= {name: result.task for name, result in answers.items()}
        report.tasks = {name: task_report(data, answers.get(name)) for name, data in self.tasks.items()}

    def _log(self) -> None:
        """Outside evaluating and saving, this is the only place where the host waits for the device."""
        report = self.report
        if losses := self.step_log.take_losses():
            report.losses.append(Losses(report.steps, self.schedule.epochs_after(report.steps), losses))
            self._notify(report.losses[-1])
        for cosine in self.step_log.take_cosines():
            report.cosines.append(cosine)
            self._notify(cosine)
        skips = int(self.optimizer.skipped_in_a_row)
        if skips >= MAX_SKIPS_IN_A_ROW or (self.finished and skips == report.steps):
            message = (
                f"The gradient was not finite in each of the {skips} steps up to step {report.steps}, so training "
                "stopped. Start again with a lower learning rate or precision='fp32', or check your own loss or weigh."
            )
            if self.best.weights:
                self.model.load_state_dict(self.best.weights)
                message += " The model in memory has its best weights so far."
            if self.checkpoints and (self.checkpoints.record() or {}).get("progress"):
                message += f" If the cause has passed, resume from the last good checkpoint: {self.checkpoints.folder}."
            raise DivergedError(message)

    def _notify(self, entry: Entry) -> None:
        for callback in self.callbacks:
            callback.on_record(entry)

    def _sync_clock_and_signal(self) -> int:
        """Give all processes one clock, and return any signal that one of them got."""
        seconds = time.monotonic() - self.started
        self.report.seconds, signal = distributed.all_reduce_max([seconds, self.interrupts.received])
        return int(signal)

    def _saving_is_overdue(self) -> bool:
        return self.report.seconds - self.saved_at >= 60 * self.settings.checkpoint_minutes

    def _saving_is_cheap(self) -> bool:
        """Judged from the size and not from the last save, so that all processes agree."""
        size = 2 * sum(weight.nbytes for weight in [*self.model.parameters(), *self.optimizer.parameters.values()])
        return size / _BYTES_WRITTEN_A_SECOND <= _CHECKPOINT_SHARE * (1 + self.report.seconds - self.saved_at)

    def _checkpoint_or_stop(self, signal: int, *, save: bool) -> None:
        """A point that the run can resume from."""
        if self.checkpoints and (signal or save):
            self._log()
            # While steps are failing, the checkpoint from before them is the one worth having.
            if signal or self.finished or not self.optimizer.skipped_in_a_row:
                self._save(self.checkpoints)
        if signal:
            stop(signal)

    def _save(self, checkpoints: Checkpoints) -> None:
        progress = {
            "curves": self.report.curves_to_json(),
            "drawn": {name: data.drawn for name, data in self.tasks.items()},
            "evaluation_due": self.evaluation_due,
            "finished": self.finished,
        }
        tensors = {
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "strategy": state_of(self.strategy),
            "best": self.best.weights,
        }
        checkpoints.save(self.identity, progress, tensors)
        self.saved_at = self.report.seconds
