"""One ONNX graph with all heads, with the files that serving it needs, checked against the model."""

import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from extrabert.data import Example
from extrabert.errors import ExtrabertError, importing_extra, quote_list, require
from extrabert.serving.graph import INPUTS, Graph, Model
from extrabert.storage.atomic import committed
from extrabert.storage.folders import require_free, save_folder
from extrabert.storage.snapshot import write_json
from extrabert.tasks import TASKS, Task

_GRAPH_FILE, _TASKS_FILE, _TOKENIZER_FILE = "model.onnx", "onnx_tasks.json", "onnx_tokenizer.json"
# ONNX Runtime has run this from 1.17 on. The exporter's default moves with torch's version.
OPSET = 20
_FILES = (_GRAPH_FILE, f"{_GRAPH_FILE}.data", _TASKS_FILE, _TOKENIZER_FILE)
_TOLERANCE = 2e-3
_PROBES = ["A cat [MASK].", "The long film was very dull and [MASK], and it ran on. " * 12, "Good", "It is a dog"]


def export(model: Model, folder: str | Path, tasks: Sequence[str], overwrite: bool) -> float:
    """Return the largest difference between the graph's outputs and the model's."""
    path = Path(folder).expanduser()
    # The files of a killed export may be replaced without asking.
    if not (overwrite or any(committed(path, name) != path / name for name in _FILES)):
        require_free(path, _FILES)
    with importing_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401  # torch's exporter needs it.
    unknown = [name for name in tasks if model.task(name).reads is None or model.task(name).head.sees_boundaries]
    require(not unknown, f"No graph can feed the head of {quote_list(unknown)}. Name the other tasks with tasks=.")
    unserved = [name for name in tasks if _decodes_otherwise(model.task(name))]
    require(not unserved, f"{quote_list(unserved)} overrides decode. Override served to match, or leave the task out.")
    differences: list[float] = []

    def write(staging: Path) -> None:
        _write_graph(Graph(model, tasks).eval(), staging / _GRAPH_FILE)
        session = onnxruntime.InferenceSession(staging / _GRAPH_FILE, providers=["CPUExecutionProvider"])
        differences.extend(_difference(model, name, session, f"output_{at}") for at, name in enumerate(tasks))
        if not all(difference <= _TOLERANCE for difference in differences):
            found = dict(zip(tasks, differences, strict=True))
            raise ExtrabertError(f"The graph's outputs differ from the model's, so nothing was written: {found}.")

        tokenizer = copy.deepcopy(model.encoder.tokenizer.backend)
        tokenizer.enable_truncation(model.encoder.tokenizer.max_length)
        tokenizer.enable_padding(pad_id=model.encoder.config.pad_token_id or 0)
        (staging / _TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")
        notes = {name: {"output": f"output_{at}", **_notes(model.task(name))} for at, name in enumerate(tasks)}
        write_json(staging / _TASKS_FILE, notes)

    save_folder(folder, write, own_if=(), overwrite=True)
    return max(differences, default=0.0)


def _decodes_otherwise(task: Task) -> bool:
    """Whether it is a subclass of a built-in kind that changes the answers, but not what the graph returns."""
    return task.custom_methods & {"decode", "served"} == {"decode"} and isinstance(task, tuple(TASKS.built_in.values()))


def _notes(task: Task) -> dict[str, Any]:
    notes = {"kind": TASKS.name_of(task), "pairs": task.takes_pairs, "siamese": task.head.siamese}
    return notes | {"max_windows": task.max_windows or 1} | task.serving_notes()


def _write_graph(graph: Graph, path: Path) -> None:
    sample = tuple(torch.full((5, 3), value) for value in (1, 1, 0))
    free = {0: "texts", 1: "tokens"}
    outputs = [f"output_{at}" for at in range(len(graph.tasks))]
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            graph,
            sample,
            input_names=INPUTS,
            output_names=outputs,
            dynamic_shapes=[free] * 3,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    # The exporter notes each operation's source line, with the paths of this computer.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)


@torch.no_grad()
def _difference(model: Model, name: str, session: Any, output: str) -> float:
    """On batches of other shapes than the graph was traced with, at the rows that the task reads."""
    task, tokenizer, worst = model.task(name), model.encoder.tokenizer, [0.0]
    may_take_pairs = task.takes_pairs or (task.takes_pairs is None and task.reads == "text")
    for texts, as_pairs in [(_PROBES, may_take_pairs), (_PROBES[:1], task.takes_pairs)]:
        examples = [Example(text, _PROBES[3] if as_pairs else None) for text in texts]
        encoded = replace(task, max_windows=None).encode(examples, tokenizer, labelled=False)
        sequences = [tokens for item in encoded for tokens in item.sequences]
        lengths = np.array([[len(tokens)] for tokens in sequences])
        places = np.arange(lengths.max())
        ids = np.array([np.pad(tokens.ids, (0, len(places) - len(tokens))) for tokens in sequences])
        second = (places >= np.array([[tokens.second_start] for tokens in sequences])) & (places < lengths)
        inputs = [values.astype(np.int64) for values in (ids, places < lengths, second)]
        [actual] = session.run([output], dict(zip(INPUTS, inputs, strict=True)))
        if task.reads != "text":
            read = [(row, start) for row, tokens in enumerate(sequences) for start, _ in tokens.spans]
            masks = np.argwhere(ids == tokenizer.special_tokens[tokenizer.mask_token]) if task.reads == "masks" else ()
            row_of = {(row, place): at for at, (row, place) in enumerate(masks)}
            actual = np.array([actual[row_of.get(where, where)] for where in read])
        expected = task.served(model([{name: item} for item in encoded])[name]).numpy()
        worst.append(np.abs(actual - expected).max() / max(1.0, np.abs(expected).max()))
    return float(np.max(worst))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
