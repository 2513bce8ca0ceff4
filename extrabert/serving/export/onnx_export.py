"""Write the folder that `ExportedModel` loads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from extrabert.model import BertEncoder
from extrabert.serving.export import int8, packed_graph, standalone
from extrabert.serving.export.checking import check
from extrabert.serving.export.source import Model
from extrabert.serving.runtime import ExportedModel, engines, manifest
from extrabert.storage.atomic import committed
from extrabert.storage.folders import require_free, save_folder
from extrabert.storage.snapshot import Snapshot, digest, write_json

_OWN_FILES = (manifest.MANIFEST_FILE, manifest.ENCODER_FILE, *standalone.FILES)


def export(model: Model, folder: str | Path, tasks: Sequence[str], precision: str, overwrite: bool) -> float:
    """Return the largest difference between the graphs' outputs and the model's."""
    path = Path(folder).expanduser()
    # The files of a killed export may be replaced without asking.
    if not (overwrite or any(committed(path, name) != path / name for name in _OWN_FILES)):
        require_free(path, _OWN_FILES)
    engines.import_onnx_runtime()
    differences, outdated = list[float](), set[str]()

    def write(staging: Path) -> None:
        write_for_runtime(model, tasks, precision, staging)
        differences.append(check(model, ExportedModel.from_pretrained(staging)))
        if precision == "fp32":
            differences.append(standalone.write(model, tasks, staging))
        outdated.update(_files_of_export(path) - {file.name for file in staging.iterdir()})

    save_folder(folder, write, own_if=(), overwrite=True)
    # An earlier export's graph would go on giving the earlier model's answers.
    for name in outdated:
        (path / name).unlink(missing_ok=True)
    return max(differences, default=0.0)


def write_for_runtime(model: Model, tasks: Sequence[str], precision: str, folder: Path) -> None:
    """`folder` is empty."""
    encoder, content = model.encoder, describe(model, tasks, precision)
    for position, name in enumerate(tasks):
        packed_graph.write_head(model, name, folder / manifest.head_file(position))
    if any(model.task(name).head.pooling == "pooler" for name in tasks):
        packed_graph.write_pooler(encoder, folder / manifest.POOLER_FILE)
    _write_layers(model, tasks, content["forks"], precision, folder)
    (folder / manifest.TOKENIZER_FILE).write_text(encoder.tokenizer.backend.to_str(), encoding="utf-8")
    if encoder.sentence_vectors:
        np.savez(folder / manifest.VECTOR_WEIGHTS_FILE, allow_pickle=False, **encoder.sentence_vectors.weights)
    content["files"] = {path.name: digest(path) for path in sorted(folder.iterdir())}
    write_json(folder / manifest.MANIFEST_FILE, content)


def _write_layers(model: Model, tasks: Sequence[str], forks: Mapping[str, int], precision: str, folder: Path) -> None:
    """The shared layers are cut at each fork, so that a request runs only those that its tasks need."""

    def in_precision(encoder: BertEncoder) -> BertEncoder:
        return int8.quantised(encoder) if precision == "int8" else encoder

    shared = in_precision(model.encoder)
    for start, stop in pairwise([None, *sorted(set(forks.values())), None]):
        packed_graph.write_encoder(shared, folder / manifest.trunk_file(start), start, stop)
    for name, depth in forks.items():
        path = folder / manifest.branch_file(tasks.index(name))
        packed_graph.write_encoder(in_precision(model.encoder_of(name)), path, depth, None)


def describe(model: Model, tasks: Sequence[str], precision: str) -> dict[str, Any]:
    """All of the manifest but its files."""
    encoder, vectors = model.encoder, model.encoder.sentence_vectors
    scores = {name: model.scores[name] for name in tasks if model.scores and name in model.scores.tasks}
    return {
        "format_version": manifest.FORMAT_VERSION,
        "precision": precision,
        "tasks": {name: manifest.task_to_json(model.task(name)) for name in tasks},
        "provenance": {name: model.provenance[name].to_json() for name in tasks},
        "scores": asdict(model.summarise(scores)) if scores else None,
        "forks": {name: len(encoder.layers) - own for name in tasks if (own := len(model.branch(name)))},
        "width": encoder.width,
        "max_length": encoder.tokenizer.max_length,
        "tokenizer_settings": {"mask_token": encoder.tokenizer.settings.get("mask_token")},
        "sentence_vectors": vectors and {key: value for key, value in vars(vectors).items() if key != "weights"},
        "learnt_rows": encoder.learnt_rows.to_json(),
    }


def _files_of_export(folder: Path) -> set[str]:
    listed = Snapshot(folder).settings(manifest.MANIFEST_FILE).get("files", ())
    ours = {name for name in listed if name.startswith("export_") and Path(name).name == name}
    return ours | set(standalone.FILES if (folder / standalone.TASKS_FILE).exists() else ())
