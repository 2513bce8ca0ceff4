"""A saved model's own two files, which lie beside a standard encoder checkpoint."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from extrabert.atomic import committed
from extrabert.errors import InputError, NotFoundError, require
from extrabert.model import checkpoint
from extrabert.multitask import recipes
from extrabert.tasks import Task

FORMAT_VERSION = 1
TASKS_FILE = "extrabert.json"
HEADS_FILE = "heads.safetensors"


def write_tasks(folder: Path, tasks: Mapping[str, Task], max_length: int, heads: nn.Module) -> None:
    described = {name: recipes.to_json(task) for name, task in tasks.items()}
    content = {"format_version": FORMAT_VERSION, "max_length": max_length, "tasks": described}
    checkpoint.write_json(folder / TASKS_FILE, content)
    checkpoint.write_tensors(folder / HEADS_FILE, heads.state_dict())


def read_tasks(folder: Path) -> tuple[dict[str, Task], int]:
    """Return the tasks, in the order of their heads, and the length at which the model cuts texts."""
    path = committed(folder, TASKS_FILE)
    if not path.exists():
        raise NotFoundError(
            f"{folder} has no {TASKS_FILE}, so it is not a saved extrabert model. "
            "Load a plain encoder with eb.BertEncoder.from_pretrained."
        )
    stored = checkpoint.read_json(path)
    with checkpoint.reading(path, KeyError, TypeError, AttributeError):
        version = stored["format_version"]
        require(version == FORMAT_VERSION, f"{path} has format version {version}. Upgrade extrabert to open it.")
        return {name: recipes.from_json(task) for name, task in stored["tasks"].items()}, stored["max_length"]


def read_heads(folder: Path, heads: nn.Module) -> None:
    path = committed(folder, HEADS_FILE)
    weights: dict[str, Tensor] = checkpoint.read_tensors(path)
    try:
        heads.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the heads that the tasks build. "
            f"Import the version of your head that it was saved with. {error}"
        ) from error
