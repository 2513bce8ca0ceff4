"""A model whose encoder and heads are ONNX graphs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from extrabert.data.learnt_rows import LearntRows
from extrabert.decoding.sentence_vectors import SentenceVectors, Vectors
from extrabert.deferred import torch
from extrabert.errors import NotFoundError, require
from extrabert.inference.predictor import MAX_OUTPUTS_AT_ONCE, Finish, Predictor
from extrabert.inference.provenance import Provenance
from extrabert.inference.scores import Scores
from extrabert.registry import is_built_in
from extrabert.serving.runtime import engines, manifest
from extrabert.serving.runtime.encoder import EngineEncoder, mean_of_runs
from extrabert.serving.runtime.manifest import MANIFEST_FILE
from extrabert.storage.atomic import committed, read_together
from extrabert.storage.snapshot import Snapshot, digest
from extrabert.tasks import Encoded
from extrabert.tasks.rows import Row, by_task
from extrabert.tasks.task import holding_vectors
from extrabert.tokenization import Tokenizer
from extrabert.tokenization.batching import batch_by_tokens, deduplicate


class ExportedModel(Predictor):
    """A model on ONNX Runtime or OpenVINO. It needs no torch, and cannot be trained. Threads may share it.

    It has `MultiTaskModel`'s `predict`, `predict_all`, `predict_frame`, `embed`, `evaluate` and `evaluate_all`, and
    its `tasks` and `scores`.
    """

    encoder: EngineEncoder

    def __init__(self, stored: Mapping[str, Any], files: Mapping[str, Path], backend: str, precision: str) -> None:
        self._tasks = {name: manifest.task_from_json(task) for name, task in stored["tasks"].items()}
        self.provenance = {name: Provenance.from_json(stored["provenance"][name]) for name in self._tasks}
        self.scores = stored["scores"] and Scores.from_json(stored["scores"])
        self.encoder = _encoder(stored, files, backend, precision)
        # Heads are so small that only the cost of a call counts, which is lowest in ONNX Runtime, on one thread.
        self._heads = {
            name: engines.on_onnx_runtime(files[manifest.head_file(position)], threads=1)
            for position, name in enumerate(self._tasks)
        }
        if manifest.POOLER_FILE in files:
            self._pooler = engines.on_onnx_runtime(files[manifest.POOLER_FILE], threads=1)

    @classmethod
    def from_pretrained(cls, folder: str | Path, *, backend: str = "onnx", precision: str = "auto") -> Self:
        """Load what `export_onnx` wrote. Import your own kinds of task first.

        Args:
            backend: "onnx" for ONNX Runtime, or "openvino".
            precision: An int8 export runs in int8. For another, OpenVINO takes bf16 where the CPU has it, unless this
                is "fp32".
        """
        engines.require_supported(backend, precision)
        path = Path(folder).expanduser()

        def load(found: dict[str, Path]) -> Any:
            if MANIFEST_FILE not in found:
                raise NotFoundError(
                    f"{folder} has no {MANIFEST_FILE}. Export the saved model into it, or give another."
                )
            with Snapshot(found[MANIFEST_FILE].parent).parsing(MANIFEST_FILE) as stored:
                version, is_int8 = stored["format_version"], stored["precision"] == "int8"
                require(version == manifest.FORMAT_VERSION, f"it has format version {version}. Upgrade extrabert.")
                require(
                    precision == "auto" or is_int8 == (precision == "int8"),
                    f"it was exported in {stored['precision']}. Leave precision= out, or export it again.",
                )
                return cls(stored, _checked_files(path, stored["files"]), backend, "int8" if is_int8 else precision)

        return read_together(path, [MANIFEST_FILE], load)

    def map_outputs(self, rows: Sequence[Row], finish: Finish) -> list[dict[str, Any]]:
        if len(rows) == 1:
            return self._map_batch(rows, finish)
        costs = [self.output_size(row) + self.encoder.width * sum(item.spans for item in row.values()) for row in rows]
        results: dict[int, dict[str, Any]] = {}
        for members in batch_by_tokens(costs, MAX_OUTPUTS_AT_ONCE):
            results.update(zip(members, self._map_batch([rows[at] for at in members], finish), strict=True))
        return [results[at] for at in range(len(rows))]

    def apply_head(self, name: str, vectors: Vectors, items: Sequence[Encoded]) -> NDArray[Any]:
        task = self._tasks[name]
        recipe, has_windows = task.head, task.reads == "text" and task.max_windows and len(vectors) > len(items) > 0
        if recipe.pooling == "pooler":
            vectors = self._pooler({"vectors": vectors})
        if recipe.siamese:
            vectors = vectors.reshape(-1, 2, self.encoder.width)
        elif has_windows and not recipe.sees_boundaries:
            vectors = mean_of_runs(vectors, np.array([item.spans for item in items]))
        if not recipe.sees_boundaries:
            return self._heads[name]({"vectors": vectors})
        examples = np.arange(len(items))
        example_of_row = examples.repeat([item.spans // (1 + recipe.siamese) for item in items])
        return self._heads[name]({"vectors": vectors, "example_of_row": example_of_row, "examples": examples})

    def _map_batch(self, rows: Sequence[Row], finish: Finish) -> list[dict[str, Any]]:
        items = by_task(rows)
        sequences = [tokens for own in items.values() for item in own for tokens in item.sequences]
        top_of = {name: name if name in self.encoder.branches else None for name in items}
        tops, width = list(dict.fromkeys(top_of.values())), self.encoder.width
        if len(sequences) == 1:
            every_vector = self.encoder.span_vectors(sequences, tops)
        else:
            distinct, places = deduplicate(sequences, [0] * len(sequences))
            every_vector = self.encoder.span_vectors(distinct, tops)[places]
        finished, start = {}, 0
        for name, own in items.items():
            task, stop = self._tasks[name], start + sum([item.spans for item in own])
            column = width * tops.index(top_of[name])
            vectors = every_vector[start:stop, column : column + width]
            outputs = self.apply_head(name, vectors, own)
            own = holding_vectors(own, vectors) if task.needs_vectors else own
            # A user's own kind is written for tensors.
            results = finish(task, outputs if is_built_in(type(task)) else torch.from_numpy(outputs), own)
            require(len(results) == len(own), "A task's decode must return one answer for each example.")
            finished[name], start = iter(results), stop
        return [{name: next(finished[name]) for name in row} for row in rows]


def _checked_files(folder: Path, digests: Mapping[str, str]) -> dict[str, Path]:
    files = {name: committed(folder, Path(name).name) for name in digests}
    for name, path in files.items():
        is_whole = path.is_file() and digest(path) == digests[name]
        require(is_whole, f"its {name} is missing, damaged or changed. Copy or export it again.")
    return files


def _encoder(stored: Mapping[str, Any], files: Mapping[str, Path], backend: str, precision: str) -> EngineEncoder:
    vocabulary = tokenizers.Tokenizer.from_file(str(files[manifest.TOKENIZER_FILE]))
    tokenizer = Tokenizer(vocabulary, stored["tokenizer_settings"], stored["max_length"])
    sentence_vectors = None
    if stored["sentence_vectors"]:
        with np.load(files[manifest.VECTOR_WEIGHTS_FILE], allow_pickle=False) as weights:
            sentence_vectors = SentenceVectors(**stored["sentence_vectors"], weights=dict(weights))
    forks, trunk, branches = stored["forks"], {}, {}
    for depth in [None, *sorted(set(forks.values()))]:
        trunk[depth], chosen = engines.load_encoder(files[manifest.trunk_file(depth)], backend, precision)
    for position, name in enumerate(stored["tasks"]):
        if name in forks:
            branches[name] = (
                forks[name],
                engines.load_encoder(files[manifest.branch_file(position)], backend, precision)[0],
            )
    learnt_rows = LearntRows.from_json(stored["learnt_rows"])
    return EngineEncoder(trunk, branches, backend, chosen, stored["width"], tokenizer, sentence_vectors, learnt_rows)
