"""The record that an interrupted comparison resumes from."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from extrabert import distributed
from extrabert.auto.plan import PLAN_VERSION, Plan
from extrabert.comparison.results import Trial
from extrabert.errors import quote_list, require
from extrabert.gradients import Strategy
from extrabert.inference import recipes
from extrabert.model import BertEncoder
from extrabert.storage.atomic import committed
from extrabert.storage.folders import require_free, save_folder
from extrabert.storage.snapshot import Snapshot, write_json
from extrabert.training import checkpoints
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings

FORMAT_VERSION = 1
PAGE_FILE, _RECORD_FILE, _RUN_FOLDER = "comparison.html", "comparison.json", "comparison-checkpoint"


def plan_version(folder: Path | None, *, resume: bool) -> int:
    stored = Snapshot(folder, [_RECORD_FILE]).settings(_RECORD_FILE) if folder and resume else {}
    return stored.get("plan_version", 1) if stored else PLAN_VERSION


def identify(
    plan: Plan, encoder: BertEncoder, strategies: Mapping[str, Strategy], settings: Settings, budget: Budget
) -> checkpoints.Identity:
    for strategy in strategies.values():
        strategy.reset()  # State from an earlier run must not count as a setting.
    identity = checkpoints.identify_setup(encoder, settings, budget) | {
        "strategies": {way: [type(each).__name__, each.arguments()] for way, each in strategies.items()},
        "tasks": [[name, recipes.to_json(task)] for name, task in plan.tasks.items()],
    }
    for name, part in plan.splits.items():
        identity |= checkpoints.identify_data(name, part.train, part.dev)
    return checkpoints.as_stored(identity)


class Record:
    """The finished trials, and the checkpoint of the one under way."""

    def __init__(self, folder: Path | None, identity: checkpoints.Identity, *, overwrite: bool, resume: bool):
        self.folder, self.identity, self.plan_version = folder, identity, plan_version(folder, resume=resume)
        self.trials: list[Trial] = []
        if self.folder is None:
            return
        path = committed(self.folder, _RECORD_FILE)
        exists = distributed.all_gather(path.exists())[0]
        require(
            not exists or resume or overwrite,
            f"{self.folder} holds a comparison. Carry on with resume=True, or start again with overwrite=True.",
        )
        if exists and resume:
            with Snapshot(self.folder, [_RECORD_FILE]).parsing(_RECORD_FILE) as stored:
                require(stored["format_version"] == FORMAT_VERSION, "upgrade extrabert to open it.")
                earlier = stored["comparison"]
                kept = dict(islice(identity["strategies"].items(), len(earlier["strategies"])))
                changed = checkpoints.differences(earlier, identity | {"strategies": kept})
                require(not changed, f"it belongs to another comparison: {changed}. Choose another out=.")
                require(
                    list(kept) == list(earlier["strategies"]),
                    f"it has the strategies {quote_list(earlier['strategies'])}. Give them in that order.",
                )
                self.trials = [Trial.from_json(trial) for trial in stored["trials"]]
            if list(identity["strategies"]) != list(earlier["strategies"]):
                # The next trial may no longer be the one that was under way.
                self._drop_checkpoints()
                self._save()
        else:
            if not overwrite and distributed.is_main():
                require_free(self.folder, [PAGE_FILE, _RUN_FOLDER])
            self._drop_checkpoints()
            self._save()

    def run_folder(self) -> Path | None:
        """Numbered, so that a checkpoint that outlives its trial is never taken for the next one's."""
        return self.folder and self.folder / _RUN_FOLDER / str(len(self.trials))

    def add(self, trial: Trial) -> Trial:
        self.trials.append(trial)
        self._save()
        self._drop_checkpoints()
        return trial

    def _save(self) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "plan_version": self.plan_version,
            "comparison": self.identity,
            "trials": list(map(asdict, self.trials)),
        }
        if self.folder:
            save_folder(self.folder, lambda staging: write_json(staging / _RECORD_FILE, content), own_if=[_RECORD_FILE])

    def _drop_checkpoints(self) -> None:
        if folder := self.folder:
            distributed.write_once(lambda: shutil.rmtree(folder / _RUN_FOLDER, ignore_errors=True))
