"""The folder that `train` fills: a model, its report and its run's checkpoint."""

from pathlib import Path
from typing import Any

from extrabert import distributed
from extrabert.auto.plan import PLAN_VERSION
from extrabert.errors import require
from extrabert.multitask import MultiTaskModel, saving
from extrabert.reporting.report import Report
from extrabert.storage.atomic import committed
from extrabert.storage.folders import require_free, save_folder, write_digests
from extrabert.storage.snapshot import DIGESTS_FILE, read_digests
from extrabert.training.checkpoints import Checkpoints, digest_of, without_dev_data

REPORT_FILE = "report.html"
_OUTPUT_FILES = [*saving.MODEL_FILES, REPORT_FILE]
_WITHOUT_DIGESTS = "files without digests"


class OutputFolder:
    def __init__(self, folder: Path, *, overwrite: bool, resume: bool) -> None:
        """Refuse now what would lose something after training."""
        self.folder, self.checkpoints = folder, Checkpoints(folder / "checkpoint", overwrite=overwrite)
        record = None if overwrite and not resume else self.checkpoints.record()
        carries_on = resume and record and (record["progress"] or record["retired"])
        self.plan_version: int = record.get("plan_version", 1) if record and carries_on else PLAN_VERSION
        self.checkpoints.notes = {"plan_version": self.plan_version, "replaces": self._contents()}
        if not distributed.is_main():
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
            require_free(folder, _OUTPUT_FILES)

    def save(self, model: MultiTaskModel, report: Report) -> None:
        def write(staging: Path) -> None:
            model.write_files(staging)
            model.write_card(staging, self.folder)
            record = self.checkpoints.record()
            write_digests(staging, run=record and digest_of([without_dev_data(record["run"])]))
            (staging / REPORT_FILE).write_text(report.to_html(), encoding="utf-8")

        save_folder(self.folder, write, own_if=(), overwrite=True)
        self.checkpoints.retire()

    def _holds_nothing_new(self, record: dict[str, Any]) -> bool:
        """Whether the folder is empty, is as the run found it, or has the run's own model."""
        is_own = self._digests().get("run") == digest_of([without_dev_data(record["run"])])
        return is_own or self._contents() in (None, record.get("replaces", _WITHOUT_DIGESTS))

    def _contents(self) -> str | None:
        if not any(committed(self.folder, name).exists() for name in _OUTPUT_FILES):
            return None
        return digest_of([files]) if (files := self._digests()["files"]) else _WITHOUT_DIGESTS

    def _digests(self) -> dict[str, Any]:
        return read_digests(committed(self.folder, DIGESTS_FILE))
