"""A saved model's graphs, built on first use and kept in the user's cache."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from extrabert.errors import ExtrabertError, InputError
from extrabert.log import logger
from extrabert.serving.export import onnx_export
from extrabert.serving.export.checking import check
from extrabert.serving.export.source import Model
from extrabert.serving.runtime import ExportedModel
from extrabert.version import __version__

_MODELS_KEPT = 8


def on_engine(model: Model, tasks: Sequence[str], backend: str, precision: str) -> ExportedModel:
    """The graphs are checked at each load, because the key cannot cover the code of a user's own head."""
    stored_precision = "int8" if precision == "int8" else "fp32"
    cache = _folder()
    entry = cache / _key(model, tasks, stored_precision)

    def load() -> ExportedModel:
        exported = ExportedModel.from_pretrained(entry, backend=backend, precision=precision)
        check(model, exported)
        return exported

    with FileLock(cache / "lock"):
        with suppress(ExtrabertError):
            exported = load()
            entry.touch()
            return exported
        logger.info(f"Building this model's graphs, which are then kept in {cache}.")
        _make_room(cache, entry)
        with TemporaryDirectory(dir=cache) as building:
            (draft := Path(building, "export")).mkdir()
            onnx_export.write_for_runtime(model, tasks, stored_precision, draft)
            draft.rename(entry)
        return load()


def _folder() -> Path:
    general = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("EXTRABERT_CACHE") or general / "extrabert").expanduser() / "graphs"
    try:
        # Only its owner may read it, because it holds copies of their models.
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Set EXTRABERT_CACHE to another folder."
        ) from error
    return folder


def _key(model: Model, tasks: Sequence[str], precision: str) -> str:
    encoder = model.encoder
    settings = [__version__, onnx_export.describe(model, tasks, precision), encoder.config.to_json()]
    key = hashlib.sha256(json.dumps([*settings, encoder.tokenizer.backend.to_str()]).encode())
    arrays = [
        t.float().numpy()
        for part in [encoder, *map(model.head, tasks), *map(model.branch, tasks)]
        for t in part.state_dict().values()
    ]
    for array in [*arrays, *(encoder.sentence_vectors.weights.values() if encoder.sentence_vectors else ())]:
        key.update(array.ravel())
    return key.hexdigest()[:32]


def _make_room(cache: Path, entry: Path) -> None:
    """Remove the entry itself, what killed builds left, and the models that were used longest ago."""
    folders = sorted((path for path in cache.iterdir() if path.is_dir()), key=lambda path: -path.stat().st_mtime)
    kept = [path for path in folders if path != entry and not path.name.startswith("tmp")][: _MODELS_KEPT - 1]
    for path in set(folders) - set(kept):
        shutil.rmtree(path, ignore_errors=True)
