"""Callbacks: the base class, two loggers and the progress bar."""

import json
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tqdm.auto import tqdm

from extrabert.errors import importing_extra, require
from extrabert.log import about, logger
from extrabert.reporting.report import Cosine, Evaluation, Losses, Report

Entry = Losses | Cosine | Evaluation

_LINE_START = b'{"kind": "'
_SECONDS_TO_ESTIMATE = 3


class Callback:
    """Override any of these. They are called in the first process only."""

    def on_start(self, report: Report, total_steps: int | None) -> None:
        """In a resumed run, `report` holds all that was recorded before."""

    def on_step(self, step: int, progress: float) -> None:
        """`progress` goes from 0 to 1."""

    def on_record(self, entry: Entry) -> None:
        """The report has got new losses, a gradient cosine or an evaluation."""

    def on_end(self, report: Report) -> None:
        """Called when a run is stopped or fails, too."""


class JsonLinesLog(Callback):
    """Writes each entry as a line of JSON. The file starts afresh, and after resuming holds each step once."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_file():
            with self.path.open("rb") as file:
                start = file.read(len(_LINE_START))
            require(_LINE_START.startswith(start), f"{path} exists and is not a training log. Choose another name.")

    def on_start(self, report: Report, total_steps: int | None) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        earlier: list[Entry] = [*report.losses, *report.cosines, *report.history]
        self.path.write_text("".join(map(self._line, sorted(earlier, key=lambda entry: entry.step))), encoding="utf-8")

    def on_record(self, entry: Entry) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(self._line(entry))

    def _line(self, entry: Entry) -> str:
        return json.dumps({"kind": type(entry).__name__.lower(), **asdict(entry)}) + "\n"


class TensorBoard(Callback):
    """Writes losses, cosines and dev scores as TensorBoard scalars."""

    def __init__(self, folder: str | Path) -> None:
        with importing_extra("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter
        self._open = partial(SummaryWriter, str(Path(folder).expanduser()))

    def on_start(self, report: Report, total_steps: int | None) -> None:
        self._writer = self._open(purge_step=report.steps + 1)

    def on_record(self, entry: Entry) -> None:
        match entry:
            case Losses():
                scalars = {f"loss/{task}": loss for task, loss in entry.tasks.items()}
            case Cosine():
                scalars = {f"cosine/{entry.first}, {entry.second}": entry.value}
            case Evaluation(scores=scores):
                scalars = {f"dev/{task}/{name}": x for task in scores.tasks for name, x in scores[task].items()}
                scalars["dev/overall"] = scores.overall
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, entry.step)

    def on_end(self, report: Report) -> None:
        self._writer.close()


class ProgressBar(Callback):
    """Shows the device, the time left and the dev scores, on standard error."""

    def on_start(self, report: Report, total_steps: int | None) -> None:
        logger.info(report.device)
        self._first_step: tuple[float, float] | None = None
        self._has_estimated = False
        self._bar = tqdm(
            total=1.0,
            initial=report.steps / total_steps if total_steps else 0,
            bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed} gone, {remaining} left]",
            smoothing=0.05,
            # A log file does not want ten lines a second.
            mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30,
        )

    def on_step(self, step: int, progress: float) -> None:
        self._bar.set_description_str(f"step {step:,}", refresh=False)
        self._bar.update(min(progress - self._bar.n, 1 - self._bar.n))
        # The first step is slower than the rest.
        started, done = self._first_step = self._first_step or (time.monotonic(), progress)
        if (
            not self._has_estimated
            and (seconds := time.monotonic() - started) > _SECONDS_TO_ESTIMATE
            and progress > done
        ):
            self._has_estimated = True
            logger.info(f"Training will take {about(seconds * (1 - progress) / (progress - done))} more.")

    def on_record(self, entry: Entry) -> None:
        if isinstance(entry, Evaluation):
            scores = [f"{task} {next(iter(values.values())):.3f}" for task, values in entry.scores.tasks.items()]
            line = f"Epoch {round(entry.epoch, 2):g}, dev: {', '.join(scores)}; overall {entry.scores.overall:.3f}"
            logger.info(line)

    def on_end(self, report: Report) -> None:
        self._bar.close()
