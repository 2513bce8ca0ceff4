"""The files in a folder, a zip file or a tar file. Nothing is written to disk."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from extrabert.data import limits
from extrabert.errors import InputError, require

Members = dict[PurePosixPath, Callable[[], bytes]]
"""A function that reads each file, by its path inside. Hidden files are left out."""


def in_folder(folder: Path) -> Members:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return _visible({PurePosixPath(path.relative_to(folder).as_posix()): path.read_bytes for path in files})


def in_archive(name: str, file: IO[bytes]) -> Members:
    most, unpacked = limits.max_unpacked_bytes(file), 0
    members: Members = {}
    try:
        for path, size, read in _zip_entries(file) if zipfile.is_zipfile(file) else _tar_entries(file):
            unpacked += size
            require(unpacked <= most, limits.too_large(name, most))
            members[PurePosixPath(path)] = partial(bytes, read())
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{name} cannot be unpacked ({error}). Unpack it yourself, and give what is in it.") from error
    return _visible(dict(sorted(members.items())))


def is_tar(start: bytes) -> bool:
    return start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start


def _zip_entries(file: IO[bytes]) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    with zipfile.ZipFile(file) as archive:
        for entry in (entry for entry in archive.infolist() if not entry.is_dir()):
            yield entry.filename, entry.file_size, partial(archive.read, entry)


def _tar_entries(file: IO[bytes]) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    file.seek(0)
    with tarfile.open(fileobj=file) as archive:
        for entry in archive:
            if entry.isfile() and (content := archive.extractfile(entry)):
                yield entry.name, entry.size, content.read


def _visible(members: Members) -> Members:
    return {
        path: read for path, read in members.items() if not any(p.startswith((".", "__MACOSX")) for p in path.parts)
    }
