"""Replace several files of a folder as one: after a crash, a reader sees all the old ones or all the new ones.

New files are written to a hidden subfolder. Renaming that subfolder commits them, and they then move into place one by
one. A reader that goes through `committed` finds the ones that a crash left on the way.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_WRITING = ".extrabert-writing"
_COMMITTED = ".extrabert-committed"


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace those of the same names in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    _move_into_place(folder)
    for abandoned in folder.glob(f"{_WRITING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A name of its own, so that two programs that save at once cannot mix their files.
    staging = folder / f"{_WRITING}-{uuid.uuid4().hex}"
    staging.mkdir()
    try:
        yield staging
        for path in staging.iterdir():
            # safetensors writes owner-only files; the new folder's mode shows what the user's umask asks for.
            path.chmod(staging.stat().st_mode & 0o666)
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        _flush_names(staging)
        staging.replace(folder / _COMMITTED)
        _flush_names(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _move_into_place(folder)


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block succeeds, that file takes the place of `path`."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def committed(folder: Path, name: str) -> Path:
    """Where the newest committed version of a file lies. The path need not exist."""
    waiting = folder / _COMMITTED / name
    return waiting if waiting.exists() else folder / name


def _flush_names(folder: Path) -> None:
    """So that a rename outlasts a power cut."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows and some network drives cannot flush a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise


def _move_into_place(folder: Path) -> None:
    waiting = folder / _COMMITTED
    if waiting.is_dir():
        for path in sorted(waiting.iterdir()):
            path.replace(folder / path.name)
        waiting.rmdir()
