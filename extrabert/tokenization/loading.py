"""Build a checkpoint's tokenizer from whichever of the hub's tokenizer files it has."""

from typing import Any

import tokenizers
from tokenizers.implementations import BertWordPieceTokenizer, ByteLevelBPETokenizer

from extrabert.errors import NotFoundError, require
from extrabert.storage.snapshot import Snapshot, reading
from extrabert.tokenization.tokenizer import TOKENIZER_FILE, TOKENIZER_SETTINGS_FILE, Tokenizer

_SPECIAL_TOKENS = ("unk_token", "sep_token", "cls_token", "pad_token", "mask_token")
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_tokenizer(files: Snapshot, max_length: int) -> Tokenizer:
    settings = files.settings("special_tokens_map.json") | files.settings(TOKENIZER_SETTINGS_FILE)
    settings = {name: _marked(value) for name, value in settings.items() if name != "auto_map"}
    if named := files.settings("config.json").get("tokenizer_class"):
        settings["tokenizer_class"] = settings.get("tokenizer_class") or named
    # `tokenizers` raises plain Exception for a damaged file.
    if files.has(TOKENIZER_FILE):
        with reading(files.folder / TOKENIZER_FILE, Exception):
            backend = tokenizers.Tokenizer.from_str(files.text(TOKENIZER_FILE))
    else:
        backend = _from_merges(files) if files.has("merges.txt") else _from_word_list(files, settings)
        added = files.settings("added_tokens.json")
        backend.add_tokens([new for new in sorted(added, key=added.__getitem__) if backend.token_to_id(new) is None])

    with reading(files.folder / TOKENIZER_SETTINGS_FILE, TypeError):
        _apply_settings(backend, settings)
    return Tokenizer(backend, settings, max_length)


def _apply_settings(backend: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        # As in `transformers`, the settings overrule tokenizer.json. Writing them back keeps a saved copy cased.
        for setting, attribute in _NORMALIZER_SETTINGS.items():
            setattr(backend.normalizer, attribute, settings.setdefault(setting, getattr(backend.normalizer, attribute)))
    if isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in settings:
        # The post-processor trims that space from the offsets, and must know that it was never in the text.
        for part in (backend.pre_tokenizer, backend.post_processor):
            if hasattr(part, "add_prefix_space"):
                part.add_prefix_space = bool(settings["add_prefix_space"])


def _from_word_list(files: Snapshot, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    is_xlm = files.settings("config.json").get("model_type") == "xlm-roberta"
    kind = settings.get("tokenizer_class") or ("XLMRobertaTokenizer" if is_xlm else "BertTokenizer")
    require(
        kind.removesuffix("Fast") in ("BertTokenizer", "DistilBertTokenizer"),
        f"{files.folder} needs {kind}, which is not plain WordPiece. Choose a checkpoint that has a tokenizer.json, "
        "or let transformers' AutoTokenizer save one into a copy of this one.",
    )
    if not files.has("vocab.txt"):
        raise NotFoundError(f"{files.folder} has no {TOKENIZER_FILE} or vocab.txt. Give a whole checkpoint.")
    given = {name: settings[name] for name in _SPECIAL_TOKENS if settings.get(name)}
    special = {name: token if isinstance(token, str) else token["content"] for name, token in given.items()}
    with reading(files.folder / "vocab.txt", Exception):
        built = BertWordPieceTokenizer(str(files.folder / "vocab.txt"), **special)
        return tokenizers.Tokenizer.from_str(built.to_str())


def _from_merges(files: Snapshot) -> tokenizers.Tokenizer:
    with reading(files.folder / "vocab.json", Exception):
        built = ByteLevelBPETokenizer(str(files.folder / "vocab.json"), str(files.folder / "merges.txt"))
        backend = tokenizers.Tokenizer.from_str(built.to_str())
        end, start = ((token, backend.get_vocab()[token]) for token in ("</s>", "<s>"))
        backend.post_processor = tokenizers.processors.RobertaProcessing(end, start, add_prefix_space=False)
    backend.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", tokenizers.AddedToken("<mask>", lstrip=True)])
    return backend


def _marked(value: Any) -> Any:
    """`transformers` needs this mark on a token in tokenizer_config.json, but leaves it out of its other file."""
    if isinstance(value, list):
        return list(map(_marked, value))
    return {**value, "__type": "AddedToken"} if isinstance(value, dict) and "content" in value else value
