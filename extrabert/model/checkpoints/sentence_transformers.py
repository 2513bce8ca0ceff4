"""The files in which a `sentence-transformers` checkpoint says how it makes its vectors."""

from collections.abc import Sequence
from typing import Any

import torch

from extrabert.decoding.sentence_vectors import POOLING_FLAGS, SentenceVectors, Vectors
from extrabert.model.checkpoints.files import read_weights
from extrabert.storage.folders import TensorSnapshot
from extrabert.tokenization.tokenizer import TOKENIZER_SETTINGS_FILE

_MODULES_FILE = "modules.json"


def read_sentence_vectors(files: TensorSnapshot) -> SentenceVectors | None:
    """None for a checkpoint that is not from `sentence-transformers`, or that makes no vectors."""
    if not files.has(_MODULES_FILE):
        return None
    with files.parsing(_MODULES_FILE) as stored:
        modules = [(each["type"].rpartition(".")[2], TensorSnapshot(files.folder / each["path"])) for each in stored]
        if "Pooling" not in dict(modules):
            return None
        pooling = dict(modules)["Pooling"].settings("config.json")
        layers, weights = _read_layers([module for module in modules[1:] if module[0] != "Pooling"])
        flagged = [mode for mode, flag in POOLING_FLAGS.items() if pooling.get(f"pooling_mode_{flag}")]
        modes = pooling.get("pooling_mode") or flagged or "mean"
        names = sorted(path.name for path in files.folder.glob("sentence_*_config.json"))
        encoder = files.settings(names[0]) if names else {}
        overall = files.settings("config_sentence_transformers.json")
        tokenizer_length = files.settings(TOKENIZER_SETTINGS_FILE).get("model_max_length")
        return SentenceVectors(
            poolings=[modes] if isinstance(modes, str) else modes,
            layers=layers,
            max_length=int(encoder.get("max_seq_length") or tokenizer_length or 0) or None,
            lowercase=bool(encoder.get("do_lower_case")),
            prompts={name: prompt or "" for name, prompt in (overall.get("prompts") or {}).items()},
            default_prompt=overall.get("default_prompt_name"),
            pools_prompt=pooling.get("include_prompt", True),
            width=overall.get("truncate_dim"),
            weights=weights,
        )


def _read_layers(modules: Sequence[tuple[str, TensorSnapshot]]) -> tuple[list[str], dict[str, Vectors]]:
    layers, weights = list[str](), dict[str, Vectors]()
    for kind, files in modules:
        settings: dict[str, Any] = files.settings("config.json") if kind == "Dense" else {}
        if kind == "Dense" and not settings.get("use_residual"):
            for name, tensor in read_weights(files).items():
                weights[name.replace("linear", str(len(layers)))] = tensor.to(torch.float32, copy=True).numpy()
            layers += ["Linear", settings.get("activation_function", "Tanh").rpartition(".")[2]]
        elif kind != "Dropout":
            layers.append(kind)
    return layers, weights
