"""A retrieval task in the files that `sentence-transformers` reads, written without that library."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from extrabert.data.learnt_rows import LearntRows
from extrabert.errors import require
from extrabert.heads import Embedding
from extrabert.model import BertEncoder
from extrabert.model.checkpoints.extras import Extras
from extrabert.model.checkpoints.files import CONFIG_FILE, WEIGHTS_FILE
from extrabert.storage.folders import save_folder, write_tensors
from extrabert.storage.snapshot import DIGESTS_FILE, write_json
from extrabert.tasks import Retrieval, Task

_MODULES = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
_MODULES_FILE, _ENCODER_FILE, _MODEL_FILE = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
FILES = (_MODULES_FILE, _ENCODER_FILE, _MODEL_FILE)


def fits(task: Task) -> bool:
    return type(task) is Retrieval and type(task.head) is Embedding


def export(
    encoder: BertEncoder,
    name: str,
    task: Any,
    head: nn.Module,
    learnt_rows: LearntRows,
    folder: str | Path,
    overwrite: bool,
) -> None:
    def write(staging: Path) -> None:
        is_model = (Path(folder).expanduser() / DIGESTS_FILE).exists()
        require(not is_model, f"{folder} holds a saved model or encoder. Export {name!r} into another folder.")
        encoder.write_files(staging)
        write_modules(staging, encoder, task, head)
        weights = {"0.weight": _matrix(encoder, head).numpy()}
        vectors = replace(task.sentence_vectors, layers=["Linear", "Normalize"], weights=weights)
        Extras(encoder.tokenizer.max_length, vectors, learnt_rows).write(staging)

    save_folder(folder, write, own_if=(), overwrite=overwrite)


def write_modules(folder: Path, encoder: BertEncoder, task: Any, head: nn.Module) -> None:
    """Beside the encoder's own files. The names are the older ones, which every release of that library knows."""
    vectors = task.sentence_vectors
    modules: Any = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (kind, path) in enumerate(_MODULES.items())
    ]
    write_json(folder / _MODULES_FILE, modules)
    write_json(folder / _ENCODER_FILE, {"max_seq_length": encoder.tokenizer.max_length, "do_lower_case": False})
    prompts = {"prompts": vectors.prompts, "default_prompt_name": "query" if task.query_prompt else None}
    write_json(folder / _MODEL_FILE, {**prompts, "similarity_fn_name": "cosine"})
    is_mean = vectors.poolings[0] == "mean"
    settings = {
        "Pooling": {
            "word_embedding_dimension": encoder.width,
            "pooling_mode_cls_token": not is_mean,
            "pooling_mode_mean_tokens": is_mean,
            "include_prompt": vectors.pools_prompt,
        },
        "Dense": {
            "in_features": encoder.width,
            "out_features": task.outputs,
            "bias": False,
            "activation_function": "torch.nn.modules.linear.Identity",
        },
    }
    for kind, own in settings.items():
        (folder / _MODULES[kind]).mkdir()
        write_json(folder / _MODULES[kind] / CONFIG_FILE, own)
    write_tensors(folder / _MODULES["Dense"] / WEIGHTS_FILE, {"linear.weight": _matrix(encoder, head)})


@torch.no_grad()
def _matrix(encoder: BertEncoder, head: nn.Module) -> torch.Tensor:
    return head(torch.eye(encoder.width, device=encoder.device)).T.contiguous().cpu()
