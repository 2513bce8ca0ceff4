"""Folders of JSON and tensor files: saved whole with their digests, and read as one save left them."""

import hashlib
import json
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from extrabert import processes
from extrabert.atomic import committed, read_together, replacing_files
from extrabert.errors import InputError, NotFoundError, listing, require

DIGESTS_FILE = "extrabert_digests.json"

_WRONG_CONTENT = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


class Snapshot:
    """A folder's files. Those in `names` are read at once, from one save, and checked against their digests.

    Tensors are mapped, and not copied. A later save puts new files in place, so it does not change them.
    """

    def __init__(self, folder: Path, names: Collection[str] = ()) -> None:
        self.folder, self._names = folder, names
        self._contents = read_together(folder, [*names, DIGESTS_FILE], self._read_checked) if names else {}

    def has(self, name: str) -> bool:
        return name in self._contents if name in self._names else (self.folder / name).is_file()

    def text(self, name: str) -> str:
        with reading(self.folder / name, UnicodeError):
            return self._content(name).decode("utf-8-sig")

    def tensors(self, name: str) -> dict[str, Tensor]:
        return self._content(name)

    @contextmanager
    def parsing(self, name: str) -> Iterator[Any]:
        """Yield a JSON file's content. An error in the block becomes one that names the file."""
        text = self.text(name)
        try:
            yield json.loads(text)
        except InputError as error:
            raise InputError(f"{self.folder / name}: {error}") from error
        except _WRONG_CONTENT as error:
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{self.folder / name} is damaged ({cause}). Download or save it again.") from error

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON file's object, or an empty one if there is no such file."""
        if not self.has(name):
            return {}
        with self.parsing(name) as stored:
            return {**stored}

    def _content(self, name: str) -> Any:
        if not self.has(name):
            raise NotFoundError(f"{self.folder} has no {name}. Give the folder or hub name of a whole checkpoint.")
        return self._contents[name] if name in self._names else _read(self.folder / name)

    def _read_checked(self, paths: dict[str, Path]) -> dict[str, Any]:
        digests = read_digests(paths.pop(DIGESTS_FILE))["files"] if DIGESTS_FILE in paths else {}
        for name in digests.keys() & self._names:
            if name not in paths:
                raise NotFoundError(f"{self.folder} has lost its {name}. Download, copy or save it again.")
            require(
                digest(paths[name]) == digests[name],
                f"{self.folder / name} is damaged, or has changed since it was saved. Download or save it again. "
                f"If you changed it on purpose, delete {DIGESTS_FILE}.",
            )
        return {name: _read(path) for name, path in paths.items()}


def save_folder(
    folder: str | Path, write_files: Callable[[Path], None], *, own_if: Collection[str], overwrite: bool = False
) -> None:
    """Replace the files that `write_files` writes, all or none, from the first process alone.

    Files that are already there are ours to replace only if the folder has one of the names in `own_if`.
    """
    path = Path(folder).expanduser()

    def save() -> None:
        with replacing_files(path) as staging:
            write_files(staging)
            if not overwrite:
                require_free(path, [file.name for file in staging.iterdir()], own_if)

    processes.write_once(save)


def require_free(folder: Path, names: Collection[str], own_if: Collection[str] = ()) -> None:
    if not any(committed(folder, name).exists() for name in own_if):
        taken = sorted(name for name in names if committed(folder, name).exists())
        require(not taken, f"{folder} already holds {listing(taken, 3)}. Choose another out=, or overwrite=True.")


def write_digests(folder: Path, **more: Any) -> None:
    """Record the digest of each file that the folder has so far."""
    digests = {path.name: digest(path) for path in sorted(folder.iterdir())}
    write_json(folder / DIGESTS_FILE, {"files": digests, **more})


def read_digests(path: Path) -> dict[str, Any]:
    """A path that does not exist has none."""
    if not path.is_file():
        return {"files": {}}
    with Snapshot(path.parent).parsing(path.name) as stored:
        return {**stored, "files": {**stored["files"]}}


def digest(path: Path) -> str:
    """SHA-256. Git on Windows may change a text file's line ends, which does not count."""
    if path.suffix != ".safetensors":
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    # The format refuses tensors that share memory. Copying only those keeps a save from doubling the peak.
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in on_host.values())
    apart = {
        name: (tensor.clone() if users[tensor.untyped_storage().data_ptr()] > 1 else tensor).contiguous()
        for name, tensor in on_host.items()
    }
    try:
        safetensors.torch.save_file(apart, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from error


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


@contextmanager
def reading(path: Path, *damage: type[Exception]) -> Iterator[None]:
    """Turn a parser's `damage` errors into one that names the file."""
    try:
        yield
    except NotFoundError:
        raise
    except damage as error:
        raise InputError(f"{path} is damaged or holds more than plain data. Download or save it again.") from error


def _read(path: Path) -> bytes | dict[str, Tensor]:
    with reading(path, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
        if path.suffix == ".bin":
            return torch.load(path, map_location="cpu", weights_only=True)
        return safetensors.torch.load_file(path) if path.suffix == ".safetensors" else path.read_bytes()
