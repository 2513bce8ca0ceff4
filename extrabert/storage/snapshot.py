"""Read a saved folder's files as one save left them, and check their digests."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from extrabert.errors import InputError, NotFoundError, require
from extrabert.storage.atomic import read_together

DIGESTS_FILE = "extrabert_digests.json"

_BINARY_SUFFIXES = (".safetensors", ".onnx", ".data", ".npz")
_WRONG_CONTENT = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


class Snapshot:
    """A folder's files. Those in `names` are read at once, from one save, and checked against their digests."""

    def __init__(self, folder: Path, names: Collection[str] = ()) -> None:
        self.folder, self._names = folder, names
        self._contents = read_together(folder, [*names, DIGESTS_FILE], self._read_checked) if names else {}

    def has(self, name: str) -> bool:
        return name in self._contents if name in self._names else (self.folder / name).is_file()

    def text(self, name: str) -> str:
        with reading(self.folder / name, UnicodeError):
            return self._content(name).decode("utf-8-sig")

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
        return self._contents[name] if name in self._names else self._read(self.folder / name)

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
        return {name: self._read(path) for name, path in paths.items()}

    def _read(self, path: Path) -> Any:
        return path.read_bytes()


def read_digests(path: Path) -> dict[str, Any]:
    """A path that does not exist has none."""
    if not path.is_file():
        return {"files": {}}
    with Snapshot(path.parent).parsing(path.name) as stored:
        return {**stored, "files": {**stored["files"]}}


def digest(path: Path) -> str:
    """SHA-256. Git on Windows may change a text file's line ends, which does not count."""
    if path.suffix not in _BINARY_SUFFIXES:
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
