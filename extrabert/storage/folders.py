"""Write folders of JSON and tensor files without overwriting a user's own, and read their tensors."""

import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from extrabert import distributed
from extrabert.errors import InputError, quote_list, require
from extrabert.storage.atomic import committed, locked, replacing_files
from extrabert.storage.snapshot import DIGESTS_FILE, Snapshot, digest, read_digests, reading, write_json


class TensorSnapshot(Snapshot):
    """Also reads tensors. They are memory-mapped, and stay valid because a later save writes new files."""

    def tensors(self, name: str) -> dict[str, Tensor]:
        return self._content(name)

    def _read(self, path: Path) -> Any:
        with reading(path, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
            if path.suffix == ".bin":
                return torch.load(path, map_location="cpu", weights_only=True)
            return safetensors.torch.load_file(path) if path.suffix == ".safetensors" else path.read_bytes()


def save_folder(
    folder: str | Path,
    write_files: Callable[[Path], None],
    *,
    own_if: Collection[str],
    optional: Collection[str] = (),
    overwrite: bool = False,
) -> None:
    """Replace the files that `write_files` writes, all or none, from the first process alone.

    Files that are already there are ours to replace only if the folder has one of the names in `own_if`.
    An `optional` file that an earlier save wrote, and this one does not, is removed.
    """
    path = Path(folder).expanduser()

    def save() -> None:
        with replacing_files(path) as staging:
            write_files(staging)
            if not overwrite:
                require_free(path, [file.name for file in staging.iterdir()], own_if)
            outdated = [name for name in optional if not (staging / name).exists() and _is_ours(path, name)]
        for name in outdated:
            (path / name).unlink(missing_ok=True)

    distributed.write_once(save)


def _is_ours(folder: Path, name: str) -> bool:
    return (folder / name).exists() and name in read_digests(folder / DIGESTS_FILE)["files"]


def require_free(folder: Path, names: Collection[str], own_if: Collection[str] = ()) -> None:
    if not any(committed(folder, name).exists() for name in own_if):
        taken = sorted(name for name in names if committed(folder, name).exists())
        require(not taken, f"{folder} already holds {quote_list(taken, 3)}. Choose another out=, or overwrite=True.")


def write_digests(folder: Path, **more: Any) -> None:
    """Record the digest of each file that the folder has so far."""
    digests = {path.name: digest(path) for path in sorted(folder.iterdir()) if path.is_file()}
    write_json(folder / DIGESTS_FILE, {"files": digests, **more})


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


@contextmanager
def reserved(folder: Path | None) -> Iterator[None]:
    """Keep other runs out of a folder, and find out now if it cannot be written."""
    with ExitStack() as stack:
        if folder is not None and distributed.is_main():
            try:
                stack.enter_context(locked(folder))
            except OSError as error:
                raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another out=.") from error
        yield
