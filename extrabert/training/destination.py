"""The folder that `train` fills: a model, its report and its run's checkpoint."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from extrabert import processes, storage
from extrabert.atomic import committed, locked
from extrabert.errors import InputError, require
from extrabert.multitask import MultiTaskModel, saving
from extrabert.training.checkpoints import Checkpoints, digest_of
from extrabert.training.page import render
from extrabert.training.plan import PLAN_VERSION
from extrabert.training.report import Report

REPORT_FILE = "report.html"
_OUR_FILES = [*saving.MODEL_FILES, REPORT_FILE]
_WITHOUT_DIGESTS = "files without digests"


@contextmanager
def reserved(folder: Path | None) -> Iterator[None]:
    """Keep other runs out of a folder, and find out now if it cannot be written."""
    with ExitStack() as stack:
        if folder is not None and processes.is_first():
            try:
                stack.enter_context(locked(folder))
            except OSError as error:
                raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another out=.") from error
        yield


class Destination:
    def __init__(self, folder: Path, *, overwrite: bool, resume: bool) -> None:
        """Refuse now what would lose something after training."""
        self.folder, self.checkpoints = folder, Checkpoints(folder / "checkpoint", overwrite=overwrite)
        record = None if overwrite and not resume else self.checkpoints.record()
        carries_on = resume and record and (record["progress"] or record["retired"])
        self.plan_version: int = record.get("plan_version", 1) if record and carries_on else PLAN_VERSION
        self.checkpoints.notes = {"plan_version": self.plan_version, "replaces": self._contents()}
        if not processes.is_first():
            return
        if record and carries_on:
            require(
                self._holds_nothing_new(record) or (overwrite and not record["retired"]),
                f"Another model has been saved in {folder} since this run was there. "
                "Move it away, or start again with another out=.",
            )
        elif not overwrite:
            require(
                not (record and record["progress"]),
                f"{folder} holds an unfinished run. Carry on with resume=True, or start again with overwrite=True.",
            )
            storage.require_free(folder, _OUR_FILES)

    def save(self, model: MultiTaskModel, report: Report) -> None:
        def write(staging: Path) -> None:
            model.write_files(staging)
            model.write_card(staging, self.folder)
            record = self.checkpoints.record()
            storage.write_digests(staging, run=record and digest_of([record["run"]]))
            (staging / REPORT_FILE).write_text(render(report), encoding="utf-8")

        storage.save_folder(self.folder, write, own_if=(), overwrite=True)
        self.checkpoints.retire()

    def _holds_nothing_new(self, record: dict[str, Any]) -> bool:
        """Whether the folder is empty, is as the run found it, or has the run's own model."""
        is_own = self._digests().get("run") == digest_of([record["run"]])
        return is_own or self._contents() in (None, record.get("replaces", _WITHOUT_DIGESTS))

    def _contents(self) -> str | None:
        if not any(committed(self.folder, name).exists() for name in _OUR_FILES):
            return None
        return digest_of([files]) if (files := self._digests()["files"]) else _WITHOUT_DIGESTS

    def _digests(self) -> dict[str, Any]:
        return storage.read_digests(committed(self.folder, storage.DIGESTS_FILE))
