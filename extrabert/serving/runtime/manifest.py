"""An export's files, and the JSON file that describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from extrabert.errors import InputError
from extrabert.heads import TaskHead
from extrabert.inference import recipes
from extrabert.registry import is_built_in
from extrabert.storage.atomic import committed
from extrabert.tasks import Task

FORMAT_VERSION = 1
MANIFEST_FILE, TOKENIZER_FILE, VECTOR_WEIGHTS_FILE = "export.json", "export_tokenizer.json", "export_vectors.npz"
ENCODER_FILE, POOLER_FILE = "export_encoder.onnx", "export_pooler.onnx"


def head_file(position: int) -> str:
    return f"export_head_{position}.onnx"


def trunk_file(depth: int | None) -> str:
    """The shared layers from a fork, or from the embeddings, up to the next fork."""
    return ENCODER_FILE if depth is None else f"export_encoder_above_{depth}.onnx"


def branch_file(position: int) -> str:
    return f"export_branch_{position}.onnx"


def is_only_an_export(folder: str | Path) -> bool:
    """Where a folder has a saved model too, that may be the newer one."""
    path = Path(folder).expanduser()
    return committed(path, MANIFEST_FILE).is_file() and not committed(path, "config.json").exists()


@dataclass(frozen=True, kw_only=True)
class GraphHead(TaskHead):
    """Stands for a user's own head, whose graph runs without its class."""

    siamese: bool  # type: ignore[misc]
    sees_boundaries: bool  # type: ignore[misc]

    def build(self, width: int, outputs: int) -> NoReturn:
        raise InputError("This task comes from an export, which has only its head's graph. Use the saved model.")


def task_to_json(task: Task) -> dict[str, Any]:
    stored, head = recipes.to_json(task), task.head
    if is_built_in(type(head)) and is_built_in(type(getattr(head, "top", head))):
        return {"task": stored}
    del stored["head"]
    facts = {"pooling": str(head.pooling), "siamese": head.siamese, "sees_boundaries": head.sees_boundaries}
    return {"task": stored, "own_head": facts}


def task_from_json(stored: Mapping[str, Any]) -> Task:
    head = {"head": GraphHead(**stored["own_head"])} if "own_head" in stored else {}
    return recipes.from_json(stored["task"] | head)
