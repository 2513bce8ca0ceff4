"""Learn a vocabulary from the user's own text, through `tokenizers`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from extrabert.data.example import Input, as_examples
from extrabert.errors import require, require_choice, require_count
from extrabert.tokenization.tokenizer import Tokenizer

_SPECIAL = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


def train_tokenizer(
    texts: Iterable[Input],
    vocab_size: int = 8000,
    kind: Literal["wordpiece", "bpe"] = "wordpiece",
    *,
    lowercase: bool = True,
    max_length: int = 512,
) -> Tokenizer:
    """Learn BERT's WordPiece, or byte-level BPE, which has no unknown token. The same texts give the same vocabulary.

    >>> eb.train_tokenizer(["A cat naps.", "A dog naps."]).show("A cat naps")[0]
    ['[CLS]', 'a', 'cat', 'naps', '[SEP]']
    """
    require_choice("kind of tokenizer", kind, ["wordpiece", "bpe"])
    require_count("vocab_size", vocab_size)
    require_count("max_length", max_length, least=5)
    require(
        not isinstance(texts, str | Path),
        "Give a list of texts. For a file, use eb.data.read(path, format='documents').",
    )
    corpus = [text for example in as_examples(texts) for text in example.texts]
    require(any(map(str.strip, corpus)), "There is no text to learn a vocabulary from. Give a list of texts.")
    backend = (_word_pieces if kind == "wordpiece" else _byte_pairs)(corpus, vocab_size, lowercase)
    backend.add_special_tokens([tokenizers.AddedToken(t, lstrip=t == "[MASK]") for t in _SPECIAL.values()])
    ids = backend.get_vocab()
    backend.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    settings: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
    }
    return Tokenizer(backend, settings | _SPECIAL, max_length)


def _word_pieces(corpus: Sequence[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    def around(vocabulary: dict[str, int] | None) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        return backend

    learner = around(None)
    # The trainer numbers one-letter endings in a random order, which then breaks its ties. So they come first, sorted.
    letters = set(learner.normalizer.normalize_str("".join(set().union(*corpus))))
    endings = [f"##{letter}" for letter in sorted(letters) if not letter.isspace()]
    first = [*_SPECIAL.values(), *endings]
    trainer = trainers.WordPieceTrainer(vocab_size=size, special_tokens=first, show_progress=False)
    learner.train_from_iterator(corpus, trainer)
    return around(learner.get_vocab())


def _byte_pairs(corpus: Sequence[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), *([normalizers.Lowercase()] if lowercase else [])])
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()
    octets, special = pre_tokenizers.ByteLevel.alphabet(), list(_SPECIAL.values())
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=special, initial_alphabet=octets, show_progress=False)
    backend.train_from_iterator(corpus, trainer)
    return backend
