"""The folder that `train` fills: a model, its report and its run's checkpoint."""

import tempfile
from pathlib import Path

from extrabert import processes
from extrabert.atomic import committed
from extrabert.errors import InputError, listing, require
from extrabert.model import checkpoint
from extrabert.multitask import MultiTaskModel, saving
from extrabert.training.checkpoints import Checkpoints
from extrabert.training.page import render
from extrabert.training.report import Report

REPORT_FILE = "report.html"
_OUR_FILES = [
    checkpoint.CONFIG_FILE,
    checkpoint.WEIGHTS_FILE,
    "tokenizer.json",
    "tokenizer_config.json",
    saving.TASKS_FILE,
    saving.HEADS_FILE,
    REPORT_FILE,
]


class Destination:
    def __init__(self, folder: str | Path, *, overwrite: bool) -> None:
        self.folder = Path(folder).expanduser()
        self.checkpoints = Checkpoints(self.folder / "checkpoint", overwrite=overwrite)

    def check(self, *, resume: bool) -> None:
        """Refuse now what would fail, or lose something, after training."""
        if not processes.is_first():
            return
        nearest = next(folder for folder in [self.folder, *self.folder.absolute().parents] if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"Cannot write to {self.folder}: {error.strerror}. Choose another out=.") from error
        if self.checkpoints.overwrite:
            return
        record = self.checkpoints.record()
        if resume and record:
            return
        require(
            not (record and record["progress"]),
            f"{self.folder} holds an unfinished run. Carry on with resume=True, or start again with overwrite=True.",
        )
        present = [name for name in _OUR_FILES if committed(self.folder, name).exists()]
        require(
            not present, f"{self.folder} already holds {listing(present, 3)}. Choose another out=, or overwrite=True."
        )

    def save(self, model: MultiTaskModel, report: Report) -> None:
        def write(folder: Path) -> None:
            model.write_files(folder)
            (folder / REPORT_FILE).write_text(render(report), encoding="utf-8")

        checkpoint.save_folder(self.folder, write)
        self.checkpoints.retire()
