"""A saved model's own two files, which lie beside a standard encoder checkpoint."""

from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor, nn

from extrabert.atomic import committed
from extrabert.errors import InputError, NotFoundError, require
from extrabert.model import checkpoint
from extrabert.multitask import recipes
from extrabert.multitask.scores import Scores
from extrabert.tasks import Task

FORMAT_VERSION = 1
TASKS_FILE = checkpoint.TASKS_FILE
HEADS_FILE = "heads.safetensors"


@dataclass(frozen=True)
class Description:
    tasks: dict[str, Task]
    """In the order of their heads."""
    max_length: int
    scores: Scores | None
    columns: dict[str, dict[str, str]]
    held_out: dict[str, list[int]]
    untrained: list[str]


def write(folder: Path, description: Description, heads: nn.Module, ever_held_out: set[int]) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "max_length": description.max_length,
        "tasks": {name: recipes.to_json(task) for name, task in description.tasks.items()},
        "scores": description.scores and asdict(description.scores),
        "columns": description.columns,
        "held_out": description.held_out,
        "held_out_earlier": sorted(ever_held_out.difference(*description.held_out.values())),
        "untrained": description.untrained,
    }
    checkpoint.write_json(folder / TASKS_FILE, content)
    checkpoint.write_tensors(folder / HEADS_FILE, heads.state_dict())


def read_description(folder: Path) -> Description:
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
        tasks = {name: recipes.from_json(task) for name, task in stored["tasks"].items()}
        scores = stored["scores"] and Scores(**stored["scores"])
        history = stored.get("held_out", {}), stored.get("untrained", [])
        return Description(tasks, stored["max_length"], scores, stored["columns"], *history)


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
