"""The files of a checkpoint in the hub's layout, and where to find them."""

import re
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from extrabert import hub
from extrabert.errors import NotFoundError
from extrabert.model import adapted
from extrabert.model.config import BertConfig
from extrabert.model.families import FAMILIES
from extrabert.storage.folders import TensorSnapshot
from extrabert.storage.snapshot import DIGESTS_FILE
from extrabert.tokenization.tokenizer import TOKENIZER_FILE, TOKENIZER_SETTINGS_FILE

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
EXTRAS_FILE, EXTRA_WEIGHTS_FILE = "extrabert_encoder.json", "extrabert_encoder.safetensors"
TASKS_FILE, CARD_FILE = "extrabert.json", "README.md"
ENCODER_FILES = (CONFIG_FILE, WEIGHTS_FILE, TOKENIZER_FILE, TOKENIZER_SETTINGS_FILE, EXTRAS_FILE, EXTRA_WEIGHTS_FILE)

_OLD_WEIGHTS_FILE = "pytorch_model.bin"
_OLD_TOKENIZER_FILES = ["special_tokens_map.json", "added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"]
_SENTENCEPIECE_FILES = ["spm.model", "spiece.model", "sentencepiece*.model"]
_SENTENCE_TRANSFORMERS_FILES = ["modules.json", "sentence_*_config.json", "config_sentence_*.json", "[0-9]_*/*.json"]


def open_checkpoint(name: str | Path, revision: str | None, *more_files: str) -> TensorSnapshot:
    return TensorSnapshot(find_checkpoint(name, revision, *more_files), [*ENCODER_FILES, TASKS_FILE, *more_files])


def find_checkpoint(name: str | Path, revision: str | None, *more_files: str) -> Path:
    """Return the folder `name`, or else the cached copy of that hub repository."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    if isinstance(name, Path) or not hub.is_repository_name(name):
        raise NotFoundError(f"{name} is not a folder. Give a checkpoint's folder, or a hub name like 'owner/model'.")
    # An architecture that cannot be loaded is refused before its weights are fetched.
    with suppress(NotFoundError):  # Offline, the cache may lack the card. If it lacks more, the next call says so.
        read_config(TensorSnapshot(hub.download(name, [CONFIG_FILE, CARD_FILE], revision=revision)))
    files = [*ENCODER_FILES, TASKS_FILE, DIGESTS_FILE, "model*.safetensors*", f"[0-9]_*/{WEIGHTS_FILE}"]
    files += [*_OLD_TOKENIZER_FILES, *_SENTENCEPIECE_FILES, *_SENTENCE_TRANSFORMERS_FILES, *more_files]
    folder = hub.download(name, files, revision=revision)
    # Most repositories hold both formats, so the old one is fetched only where it is the only one.
    modules = [path.relative_to(folder) for path in [folder, *folder.glob("[0-9]_Dense")]]
    if without := [module for module in modules if not _weight_files(TensorSnapshot(folder / module))]:
        old_files = [(module / "pytorch_model*.bin*").as_posix() for module in without]
        folder = hub.download(name, files + old_files, revision=revision)
    return folder


def read_config(files: TensorSnapshot) -> BertConfig:
    with files.parsing(CONFIG_FILE) as stored:
        is_native = stored.get("model_type", "bert") in list(FAMILIES)
        return BertConfig.from_json(stored) if is_native else adapted.config_of(stored)


def base_model(name: str | Path, files: TensorSnapshot) -> dict[str, str]:
    """The hub name that a checkpoint was loaded by, and the licence in its card. A folder's path stays private."""
    if Path(name).expanduser().is_dir():
        return {}
    card = files.text(CARD_FILE) if files.has(CARD_FILE) else ""
    licence = re.match(r"---\s(?:(?!^---).)*?^license: *['\"]?([\w.-]+)", card, re.S | re.M)
    return {"name": str(name)} | ({"license": licence[1]} if licence else {})


def read_weights(files: TensorSnapshot) -> dict[str, Tensor]:
    shards = _weight_files(files)
    if not shards:
        raise NotFoundError(f"{files.folder} has no {WEIGHTS_FILE} or {_OLD_WEIGHTS_FILE}. Choose a PyTorch model.")
    return {name: tensor for shard in shards for name, tensor in files.tensors(shard).items()}


def _weight_files(files: TensorSnapshot) -> list[str]:
    for name in (WEIGHTS_FILE, _OLD_WEIGHTS_FILE):
        if files.has(name):
            return [name]
        if files.has(index := f"{name}.index.json"):
            with files.parsing(index) as stored:
                return sorted(set(stored["weight_map"].values()))
    return []
