"""One graph of standard operators with all heads, for programs that do not use extrabert's runtime."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from extrabert.data import Example
from extrabert.errors import quote_list
from extrabert.log import logger
from extrabert.serving.export.checking import TOLERANCE, require_close
from extrabert.serving.export.padded_graph import INPUTS, Graph
from extrabert.serving.export.source import PROBES, Model
from extrabert.serving.export.tracing import write_graph
from extrabert.serving.runtime.engines import import_onnx_runtime
from extrabert.storage.snapshot import write_json
from extrabert.tasks import TASKS, Task

_GRAPH_FILE, TASKS_FILE, _TOKENIZER_FILE = "model.onnx", "onnx_tasks.json", "onnx_tokenizer.json"
FILES = (_GRAPH_FILE, f"{_GRAPH_FILE}.data", TASKS_FILE, _TOKENIZER_FILE)


def write(model: Model, asked: Sequence[str], folder: Path) -> float:
    """Return the largest difference between the graph's outputs and the model's."""
    tasks = [name for name in asked if _fits_the_graph(model.task(name))]
    if left_out := [name for name in asked if name not in tasks]:
        logger.warning(f"{_GRAPH_FILE} cannot hold {quote_list(left_out)}. eb.ExportedModel answers every task.")
    if not tasks:
        return 0.0
    outputs = {name: f"output_{at}" for at, name in enumerate(tasks)}
    samples = (torch.full((5, 3), value) for value in (1, 1, 0))
    inputs = {name: (sample, ["texts", "tokens"]) for name, sample in zip(INPUTS, samples, strict=True)}
    write_graph(Graph(model, tasks).eval(), inputs, list(outputs.values()), folder / _GRAPH_FILE)
    session = import_onnx_runtime().InferenceSession(folder / _GRAPH_FILE, providers=["CPUExecutionProvider"])
    differences = {name: _difference(model, name, session, outputs[name]) for name in tasks}
    require_close(differences, TOLERANCE)

    tokenizer = copy.deepcopy(model.encoder.tokenizer.backend)
    tokenizer.enable_truncation(model.encoder.tokenizer.max_length)
    tokenizer.enable_padding(pad_id=model.encoder.config.pad_token_id or 0)
    (folder / _TOKENIZER_FILE).write_text(tokenizer.to_str(), encoding="utf-8")
    write_json(folder / TASKS_FILE, {name: {"output": outputs[name], **_notes(model.task(name))} for name in tasks})
    return max(differences.values())


def _fits_the_graph(task: Task) -> bool:
    return task.reads is not None and not task.head.sees_boundaries and not _decodes_otherwise(task)


def _decodes_otherwise(task: Task) -> bool:
    """Whether it is a subclass of a built-in kind that changes the answers, but not what the graph returns."""
    return task.custom_methods & {"decode", "served"} == {"decode"} and isinstance(task, tuple(TASKS.built_in.values()))


def _notes(task: Task) -> dict[str, Any]:
    notes = {"kind": TASKS.name_of(task), "pairs": task.takes_pairs, "siamese": task.head.siamese}
    return notes | {"max_windows": task.max_windows or 1} | task.serving_notes()


@torch.no_grad()
def _difference(model: Model, name: str, session: Any, output: str) -> float:
    """On batches of other shapes than the graph was traced with, at the rows that the task reads."""
    task, tokenizer, worst = model.task(name), model.encoder.tokenizer, [0.0]
    may_take_pairs = task.takes_pairs or (task.takes_pairs is None and task.reads == "text")
    for texts, as_pairs in [(PROBES, may_take_pairs), (PROBES[:1], task.takes_pairs)]:
        examples = [Example(text, PROBES[3] if as_pairs else None) for text in texts]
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
            row_of = {(int(row), int(place)): at for at, (row, place) in enumerate(masks)}
            actual = np.array([actual[row_of.get(where, where)] for where in read])
        expected = task.served(model([{name: item} for item in encoded])[name]).numpy()
        worst.append(np.abs(actual - expected).max() / max(1.0, np.abs(expected).max()))
    return float(np.max(worst))
