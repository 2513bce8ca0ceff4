"""Build a checkpoint's tokenizer from whichever of the hub's tokenizer files it has."""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer

from extrabert.atomic import committed
from extrabert.errors import require
from extrabert.model.checkpoint import read_json, reading
from extrabert.model.tokenizer import Tokenizer

_SPECIAL_TOKENS = ("unk_token", "sep_token", "cls_token", "pad_token", "mask_token")
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_tokenizer(folder: Path, max_length: int) -> Tokenizer:
    settings = _optional_json(folder, "special_tokens_map.json") | _optional_json(folder, "tokenizer_config.json")
    settings.pop("auto_map", None)
    path = committed(folder, "tokenizer.json")
    # `tokenizers` raises plain Exception for a damaged file.
    if path.exists():
        with reading(path, Exception):
            backend = tokenizers.Tokenizer.from_file(str(path))
    else:
        backend = _from_word_list(folder, settings)

    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        # As in `transformers`, the settings overrule tokenizer.json. Writing them back keeps a saved copy cased.
        for setting, attribute in _NORMALIZER_SETTINGS.items():
            setattr(backend.normalizer, attribute, settings.setdefault(setting, getattr(backend.normalizer, attribute)))
    return Tokenizer(backend, settings, max_length)


def _from_word_list(folder: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    kind = settings.get("tokenizer_class", "BertTokenizer")
    require(
        kind in ("BertTokenizer", "BertTokenizerFast"),
        f"{folder} needs {kind}, which is not plain WordPiece. Choose a checkpoint that has a tokenizer.json.",
    )
    special = {name: _content(settings[name]) for name in _SPECIAL_TOKENS if settings.get(name)}
    with reading(folder / "vocab.txt", Exception):
        backend = tokenizers.Tokenizer.from_str(BertWordPieceTokenizer(str(folder / "vocab.txt"), **special).to_str())
    added = _optional_json(folder, "added_tokens.json")
    backend.add_tokens([token for token in sorted(added, key=added.__getitem__) if backend.token_to_id(token) is None])
    return backend


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _optional_json(folder: Path, name: str) -> dict[str, Any]:
    path = committed(folder, name)
    return read_json(path) if path.exists() else {}
