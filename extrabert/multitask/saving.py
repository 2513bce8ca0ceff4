"""A saved model's own files, which lie beside its encoder's."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import nn

from extrabert import storage
from extrabert.data import Reading
from extrabert.errors import InputError, NotFoundError, require
from extrabert.model import checkpoint
from extrabert.multitask import recipes
from extrabert.multitask.provenance import Provenance
from extrabert.multitask.scores import Scores
from extrabert.tasks import Task

FORMAT_VERSION = 2
TASKS_FILE = checkpoint.TASKS_FILE
HEADS_FILE = "heads.safetensors"
CARD_FILE = "README.md"
MODEL_FILES = (*checkpoint.ENCODER_FILES, TASKS_FILE, HEADS_FILE)


@dataclass(frozen=True)
class Description:
    tasks: dict[str, Task]
    """In the order of their heads."""
    scores: Scores | None
    provenance: dict[str, Provenance]
    untrained: list[str]


def write(folder: Path, description: Description, heads: nn.Module) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "tasks": {name: recipes.to_json(task) for name, task in description.tasks.items()},
        "scores": description.scores and asdict(description.scores),
        "provenance": {name: each.to_json() for name, each in description.provenance.items()},
        "untrained": description.untrained,
    }
    storage.write_json(folder / TASKS_FILE, content)
    storage.write_tensors(folder / HEADS_FILE, heads.state_dict())


def write_card(staging: Path, folder: Path, card: str) -> None:
    """A README that the user wrote or changed stays as it is."""
    ours = storage.read_digests(folder / storage.DIGESTS_FILE)["files"].get(CARD_FILE)
    if not (folder / CARD_FILE).exists() or storage.digest(folder / CARD_FILE) == ours:
        (staging / CARD_FILE).write_text(card, encoding="utf-8")


def read_description(files: storage.Snapshot) -> Description:
    if not files.has(TASKS_FILE):
        raise NotFoundError(
            f"{files.folder} has no {TASKS_FILE}, so it is not a saved extrabert model. "
            "Load a plain encoder with eb.BertEncoder.from_pretrained."
        )
    with files.parsing(TASKS_FILE) as stored:
        version = stored["format_version"]
        require(version in (1, FORMAT_VERSION), f"it has format version {version}. Upgrade extrabert to open it.")
        require(version == 1 or files.has(checkpoint.EXTRAS_FILE), f"it needs {checkpoint.EXTRAS_FILE} beside it.")
        tasks = {name: recipes.from_json(task) for name, task in stored["tasks"].items()}
        require(tasks and all(isinstance(task, Task) for task in tasks.values()), "its tasks are damaged.")
        scores = None if stored["scores"] is None else Scores.from_json(stored["scores"])
        untrained = [name for name in tasks if name in stored.get("untrained", [])]
        if version == 1:
            provenance = _provenance_of_format_1(stored, untrained)
        else:
            provenance = {name: Provenance.from_json(stored["provenance"][name]) for name in tasks}
        return Description(tasks, scores, provenance, untrained)


def read_heads(files: storage.Snapshot, heads: nn.Module) -> None:
    try:
        heads.load_state_dict(files.tensors(HEADS_FILE))
    except RuntimeError as error:
        raise InputError(
            f"{files.folder / HEADS_FILE} does not fit the heads that the tasks build. "
            f"Import the version of your head that it was saved with. {error}"
        ) from error


def _provenance_of_format_1(stored: Mapping[str, Any], untrained: list[str]) -> dict[str, Provenance]:
    return {
        name: Provenance(
            Reading.from_json({"columns": stored["columns"].get(name, {})}), learnt_unknown_rows=name not in untrained
        )
        for name in stored["tasks"]
    }
