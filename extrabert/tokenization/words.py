"""Where a text's words lie among its tokens."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Regex, pre_tokenizers

from extrabert.tokenization.tokens import Span, TokenOffsets

# Raw text is tagged in pieces that end at spaces and punctuation, and at each character of a script without spaces.
_PIECES = pre_tokenizers.Sequence(
    [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(r"[\p{Han}\p{Hiragana}\p{Katakana}]"), "isolated")]
)


def first_tokens(text: str, located: TokenOffsets, words: Sequence[Span]) -> np.ndarray:
    """-1 for a word that the tokenizer drops, as it does a zero-width space."""
    found = []
    for (start, _), (first, stop) in zip(words, located.tokens_of(words).tolist(), strict=True):
        # Byte-level BPE can give the space before a rare word a token of its own, and taggers are trained on that one.
        after_blank = first and located.ends[first - 1] == start and text[located.starts[first - 1] : start] in " "
        found.append(first - bool(after_blank) if first < stop else -1)
    return np.array(found, np.int64)


def pieces_of(text: str, located: TokenOffsets) -> list[Span]:
    """Pieces that begin in the same token are merged, and those without a token are dropped."""
    places = [place for _, place in _PIECES.pre_tokenize_str(text)]
    merged: dict[int, Span] = {}
    for (start, end), token in zip(places, first_tokens(text, located, places).tolist(), strict=True):
        if token >= 0:
            merged[token] = merged.get(token, (start,))[0], end
    return list(merged.values())
