"""Replace several files of a folder as one: a reader sees all the old ones or all the new ones, even after a crash.

New files are written to a hidden subfolder. Renaming that subfolder commits them, and they then move into place one by
one. A reader that goes through `committed` finds the ones that are still on the way. Writers take a lock. Readers take
none, so that a read-only folder works: they read again if a file changed under them.
"""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extrabert.errors import InputError

_WRITING = ".extrabert-writing"
_COMMITTED = ".extrabert-committed"
_LOCK = ".extrabert-lock"
# Long enough for another save to end, and too short for a training to.
_SECONDS_TO_WAIT = 30


@contextmanager
def locked(folder: Path, seconds_to_wait: float = 0) -> Iterator[None]:
    """Make the folder, and keep other writers out of it. A new folder that stays empty is removed again."""
    new_folders = [path for path in (folder, *folder.absolute().parents) if not path.exists()]
    try:
        probe = folder / f"{_WRITING}-{uuid.uuid4().hex}"
        probe.mkdir(parents=True)
        shutil.rmtree(probe, ignore_errors=True)
        with _lock(folder / _LOCK, folder, seconds_to_wait):
            yield
    finally:
        for path in new_folders:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace those of the same names in `folder`."""
    with locked(folder, _SECONDS_TO_WAIT):
        _move_into_place(folder)
        for abandoned in folder.glob(f"{_WRITING}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        staging = folder / _WRITING
        staging.mkdir()
        try:
            yield staging
            for path in filter(Path.is_file, staging.rglob("*")):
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
    """Yield a path to write to. If the block succeeds, that file takes the place of `path`.

    A later call removes what a killed one left: its draft, and any folder whose name begins as the draft's does.
    """
    with _lock(path.with_name(f".{path.name}{_LOCK}"), path, 0):
        for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}*"):
            shutil.rmtree(abandoned) if abandoned.is_dir() else abandoned.unlink()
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


def read_together[Content](folder: Path, names: Collection[str], read: Callable[[dict[str, Path]], Content]) -> Content:
    """Call `read` with the paths of those files that exist, and again if a save changed any of them meanwhile."""
    while True:
        before = _versions(folder, names)
        try:
            content = read({name: version[0] for name, version in before.items()})
        except Exception:
            if _versions(folder, names) == before:
                raise
        else:
            if _versions(folder, names) == before:
                return content


def _versions(folder: Path, names: Collection[str]) -> dict[str, tuple[Path, int, int]]:
    versions = {}
    for name in names:
        for path in (folder / _COMMITTED / name, folder / name):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.stat()
                versions[name] = (path, status.st_ino, status.st_mtime_ns)
                break
    return versions


@contextmanager
def _lock(path: Path, guarded: Path, seconds_to_wait: float) -> Iterator[None]:
    """The thread that holds the lock may take it again. The system releases it when a process dies."""
    from filelock import FileLock, Timeout  # Slow to import, and reading does not need it.

    lock = FileLock(path.resolve(), is_singleton=True)
    try:
        lock.acquire(seconds_to_wait)
    except Timeout:
        raise InputError(f"Another run is writing to {guarded}. Wait for it to end, or write elsewhere.") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            # Safe, because filelock tries again when the file that it has locked is gone.
            with suppress(OSError):
                path.unlink()
        lock.release()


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
        for path in sorted(filter(Path.is_file, waiting.rglob("*"))):
            target = folder / path.relative_to(waiting)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        shutil.rmtree(waiting)
