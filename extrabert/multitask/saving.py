"""A saved model's own files, which lie beside its encoder's."""

from dataclasses import asdict
from pathlib import Path
from typing import cast

from torch import nn

from extrabert.data import Reading
from extrabert.errors import InputError, NotFoundError, require
from extrabert.inference import recipes
from extrabert.inference.provenance import Provenance
from extrabert.inference.scores import Scores
from extrabert.model import BertEncoder
from extrabert.model.checkpoints.files import CARD_FILE, ENCODER_FILES, EXTRAS_FILE, TASKS_FILE
from extrabert.multitask.branches import Branch
from extrabert.storage.folders import TensorSnapshot, write_tensors
from extrabert.storage.snapshot import DIGESTS_FILE, digest, read_digests, write_json
from extrabert.tasks import Task

FORMAT_VERSION = 2
HEADS_FILE = "heads.safetensors"
_BRANCHES = "branches."
MODEL_FILES = (*ENCODER_FILES, TASKS_FILE, HEADS_FILE)

Tasks = dict[str, Task]
Provenances = dict[str, Provenance]


def write(folder: Path, tasks: Tasks, scores: Scores | None, provenance: Provenances, untrained: set[str]) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "tasks": {name: recipes.to_json(task) for name, task in tasks.items()},
        "scores": scores and asdict(scores),
        "provenance": {name: each.to_json() for name, each in provenance.items()},
        "untrained": sorted(untrained),
    }
    write_json(folder / TASKS_FILE, content)


def write_weights(folder: Path, heads: nn.Module, branches: nn.Module) -> None:
    write_tensors(folder / HEADS_FILE, heads.state_dict() | branches.state_dict(prefix=_BRANCHES))


def write_card(staging: Path, folder: Path, card: str) -> None:
    """A README that the user wrote or changed stays as it is."""
    ours = read_digests(folder / DIGESTS_FILE)["files"].get(CARD_FILE)
    if not (folder / CARD_FILE).exists() or digest(folder / CARD_FILE) == ours:
        (staging / CARD_FILE).write_text(card, encoding="utf-8")


def read_tasks(files: TensorSnapshot) -> tuple[Tasks, Scores | None, Provenances, set[str]]:
    if not files.has(TASKS_FILE):
        raise NotFoundError(
            f"{files.folder} has no {TASKS_FILE}, so it is not a saved extrabert model. "
            "Load a plain encoder with eb.BertEncoder.from_pretrained."
        )
    with files.parsing(TASKS_FILE) as stored:
        version = stored["format_version"]
        require(version in (1, FORMAT_VERSION), f"it has format version {version}. Upgrade extrabert to open it.")
        require(version == 1 or files.has(EXTRAS_FILE), f"it needs {EXTRAS_FILE} beside it.")
        tasks = {name: recipes.from_json(task) for name, task in stored["tasks"].items()}
        require(tasks and all(isinstance(task, Task) for task in tasks.values()), "its tasks are damaged.")
        scores = None if stored["scores"] is None else Scores.from_json(stored["scores"])
        untrained = tasks.keys() & stored.get("untrained", [])
        if version == 1:
            columns = {name: stored["columns"].get(name, {}) for name in tasks}
            provenance = {name: Provenance(Reading.from_json({"columns": columns[name]})) for name in tasks}
        else:
            provenance = {name: Provenance.from_json(stored["provenance"][name]) for name in tasks}
        return tasks, scores, provenance, untrained


def read_weights(files: TensorSnapshot, encoder: BertEncoder, heads: nn.Module, branches: nn.ModuleList) -> None:
    stored = files.tensors(HEADS_FILE)
    layers = {key.removeprefix(_BRANCHES): tensor for key, tensor in stored.items() if key.startswith(_BRANCHES)}
    for position, branch in enumerate(branches):
        count = len({key.split(".")[1] for key in layers if key.startswith(f"{position}.")})
        cast(Branch, branch).grow(encoder, min(count, len(encoder.layers)))
    try:
        branches.load_state_dict(layers)
        heads.load_state_dict({key: tensor for key, tensor in stored.items() if not key.startswith(_BRANCHES)})
    except RuntimeError as error:
        raise InputError(
            f"{files.folder / HEADS_FILE} does not fit the heads that the tasks build. "
            f"Import the version of your head that it was saved with. {error}"
        ) from error
