"""The files of a checkpoint in the hub's layout: finding, reading and writing them."""

import json
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from extrabert import hub, processes
from extrabert.atomic import committed, replacing_files
from extrabert.errors import InputError, NotFoundError
from extrabert.model.hardware import HOST

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TASKS_FILE = "extrabert.json"
_OLD_WEIGHTS_FILE = "pytorch_model.bin"
_TEXT_FILES = [
    CONFIG_FILE,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
]


def find_checkpoint(name: str | Path, revision: str | None, *more_files: str) -> Path:
    """Return the folder `name`, or else the cached copy of that hub repository."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if isinstance(name, Path) or not hub.is_repository_name(name):
        raise NotFoundError(f"{name} is not a folder. Give a checkpoint's folder, or a hub name like 'owner/model'.")
    folder = hub.download(name, [*_TEXT_FILES, *more_files, "model*.safetensors*"], revision=revision)
    if not _weight_files(folder):
        # Most repositories hold both formats, so the old one is fetched only when it is the only one.
        folder = hub.download(name, [*_TEXT_FILES, *more_files, "pytorch_model*.bin*"], revision=revision)
    return folder


def read_held_out(folder: Path) -> set[int]:
    """All the rows that were kept from a saved model's encoder. It builds no task, whose class may not be imported."""
    path = committed(folder, TASKS_FILE)
    if not path.exists():
        return set()
    stored = read_json(path)
    with reading(path, TypeError, AttributeError):
        return set(stored.get("held_out_earlier", ())).union(*stored.get("held_out", {}).values())


def save_folder(folder: str | Path, write_files: Callable[[Path], None]) -> None:
    """Replace the files that `write_files` writes, all or none, from the first process alone."""
    path = Path(folder).expanduser()

    def save() -> None:
        with replacing_files(path) as staging:
            write_files(staging)

    processes.write_once(save)


def read_weights(folder: Path) -> dict[str, Tensor]:
    paths = _weight_files(folder)
    if not paths:
        raise NotFoundError(f"{folder} has no {WEIGHTS_FILE} or {_OLD_WEIGHTS_FILE}. Choose a PyTorch checkpoint.")
    return {name: tensor for path in paths for name, tensor in read_tensors(path).items()}


def read_tensors(path: Path) -> dict[str, Tensor]:
    with reading(path, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
        if path.suffix == ".bin":
            return torch.load(path, map_location=HOST, weights_only=True)
        return safetensors.torch.load_file(path)


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # The format refuses tensors that share memory. Copying only those keeps a save from doubling the peak.
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    apart = {
        name: tensor.detach().to(HOST, copy=users[tensor.untyped_storage().data_ptr()] > 1).contiguous()
        for name, tensor in tensors.items()
    }
    try:
        safetensors.torch.save_file(apart, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path, ValueError):
        return json.loads(path.read_bytes())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def reading(path: Path, *damage: type[Exception]) -> Iterator[None]:
    """Turn a missing file, and the parser's `damage` errors, into errors that name the file."""
    if not path.is_file():
        raise NotFoundError(f"{path.parent} has no {path.name}. Give the folder or hub name of a whole checkpoint.")
    try:
        yield
    except damage as error:
        raise InputError(f"{path} is damaged or holds more than plain data. Download or save it again.") from error


def _weight_files(folder: Path) -> list[Path]:
    for name in (WEIGHTS_FILE, _OLD_WEIGHTS_FILE):
        if (whole := committed(folder, name)).exists():
            return [whole]
        if (index := folder / f"{name}.index.json").exists():
            return [folder / shard for shard in sorted(set(read_json(index)["weight_map"].values()))]
    return []
