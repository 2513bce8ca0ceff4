"""What a saved encoder holds beyond a standard checkpoint, in two files of its own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from extrabert.data.learnt_rows import LearntRows
from extrabert.decoding.sentence_vectors import SentenceVectors
from extrabert.errors import require, require_count
from extrabert.model.checkpoints.files import EXTRA_WEIGHTS_FILE, EXTRAS_FILE, TASKS_FILE
from extrabert.model.checkpoints.sentence_transformers import read_sentence_vectors
from extrabert.storage.folders import TensorSnapshot, write_tensors
from extrabert.storage.snapshot import write_json

FORMAT_VERSION = 2
PRETRAINING_HEADS = ("words", "next_sentence")


@dataclass(frozen=True)
class Extras:
    max_length: int | None = None
    sentence_vectors: SentenceVectors | None = None
    learnt_rows: LearntRows = field(default_factory=LearntRows)
    heads: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    base_model: dict[str, str] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        sentence_vectors = self.sentence_vectors and dict(vars(self.sentence_vectors))
        groups = {name: self.heads.get(name, {}) for name in PRETRAINING_HEADS}
        weights = sentence_vectors.pop("weights") if sentence_vectors else {}
        groups["sentence_vectors"] = {name: torch.from_numpy(array) for name, array in weights.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "max_length": self.max_length,
            "sentence_vectors": sentence_vectors,
            "learnt_rows": self.learnt_rows.to_json(),
            "base_model": self.base_model,
        }
        write_json(folder / EXTRAS_FILE, content)
        flat = {f"{group}/{name}": tensor for group, part in groups.items() for name, tensor in part.items()}
        write_tensors(folder / EXTRA_WEIGHTS_FILE, flat)

    @classmethod
    def read(cls, files: TensorSnapshot) -> Self:
        if not files.has(EXTRAS_FILE):
            is_format_1 = files.settings(TASKS_FILE).get("format_version") == 1
            return cls._from_format_1(files) if is_format_1 else cls(sentence_vectors=read_sentence_vectors(files))
        groups: dict[str, dict[str, Tensor]] = {}
        for path, tensor in files.tensors(EXTRA_WEIGHTS_FILE).items():
            group, _, name = path.partition("/")
            groups.setdefault(group, {})[name] = tensor.clone()
        with files.parsing(EXTRAS_FILE) as stored:
            version = stored["format_version"]
            require(version == FORMAT_VERSION, f"it has format version {version}. Upgrade extrabert to open it.")
            require_count("max_length", stored["max_length"])
            weights = {name: tensor.numpy() for name, tensor in groups.pop("sentence_vectors", {}).items()}
            settings = stored["sentence_vectors"]
            sentence_vectors = None if settings is None else SentenceVectors(**settings, weights=weights)
            base_model = {key: str(value) for key, value in stored["base_model"].items()}
            learnt_rows = LearntRows.from_json(stored["learnt_rows"])
            return cls(stored["max_length"], sentence_vectors, learnt_rows, groups, base_model)

    @classmethod
    def _from_format_1(cls, files: TensorSnapshot) -> Self:
        with files.parsing(TASKS_FILE) as stored:
            lists = [stored.get("held_out_earlier", ()), *stored.get("held_out", {}).values()]
            old_dev = frozenset(int(checksum) for checksums in lists for checksum in checksums)
            trained = frozenset(stored["tasks"].keys() - set(stored.get("untrained", ())))
            require_count("max_length", stored["max_length"])
            return cls(stored["max_length"], learnt_rows=LearntRows(unrecorded_tasks=trained, old_dev=old_dev))
