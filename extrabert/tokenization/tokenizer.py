"""Texts to token ids, through the `tokenizers` library."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from extrabert.data.example import chunked
from extrabert.errors import InputError, quoted, require
from extrabert.storage.snapshot import write_json
from extrabert.tokenization.tokens import Span, TokenOffsets, Tokens

TOKENIZER_FILE, TOKENIZER_SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
Text = str | tuple[str, str]

# The tokenizer reports far more than ids, so it gets a long list in pieces.
_TEXTS_PER_CALL = 1024
_CHARACTERS_PER_TOKEN = 8
_SPARE_TOKENS = 128


class Tokenizer:
    """A checkpoint's tokenizer. It never pads, and truncates only at `max_length`. Threads may share it."""

    _encoded: dict[tuple[bool, int], dict[Text, Tokens]] | None = None

    def __init__(self, backend: tokenizers.Tokenizer, settings: dict[str, Any], max_length: int) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.settings = settings
        self.max_length = max_length

    def encode(self, texts: Sequence[Text], *, read_all: bool = False, max_length: int | None = None) -> list[Tokens]:
        """Tokenize texts or joint pairs. A head reads the first token of each, or with `read_all` the mean of all."""
        limit = self.limit(max_length)
        if self._encoded is None:
            return self._encode(texts, read_all, limit)
        known = self._encoded.setdefault((read_all, limit), {})
        new = [text for text in dict.fromkeys(texts) if text not in known]
        known.update(zip(new, self._encode(new, read_all, limit), strict=True))
        return [known[text] for text in texts]

    def encode_windows(self, texts: Sequence[str], max_windows: int, *, read_all: bool) -> list[tuple[Tokens, ...]]:
        """Tokenize each text as sequences of equal length, as few as hold it. What `max_windows` cannot hold is cut."""
        (before, after), room = self._templates[1][0], self.room()
        windows = []
        for whole in self._encode(texts, read_all, len(before) + max_windows * room + len(after)):
            ids = whole.ids[len(before) : len(whole) - len(after)]
            parts = [self.join(part)[0] for part in np.array_split(ids, max(1, math.ceil(len(ids) / room)))]
            windows.append(tuple(replace(p, spans=((0, len(p) if read_all else 1),), cut=whole.cut) for p in parts))
        return windows

    def remembering(self) -> "Tokenizer":
        """A view whose `encode` tokenizes each text only once, for several tasks on the same texts."""
        view = copy.copy(self)
        view._encoded = {}
        return view

    def _encode(self, texts: Sequence[Text], read_all: bool, limit: int) -> list[Tokens]:
        return [
            _tokens(encoding, limit, read_all)
            for chunk in chunked(texts, _TEXTS_PER_CALL)
            for encoding in self.backend.encode_batch_fast(self._starts(chunk, limit))
        ]

    def limit(self, length: int | None) -> int:
        return min(length or self.max_length, self.max_length)

    def encode_spans(self, text: str, spans: Sequence[Span]) -> Tokens:
        """Tokenize a text, of which a head reads each `(start, end)` of characters. A long one is cut around them."""
        [located] = self.locate([text])
        wanted, room = located.tokens_of(spans), self.room()
        require(len(wanted) and (wanted[:, 0] < wanted[:, 1]).all(), f"A span of {quoted(text)} holds no token.")
        require(np.ptp(wanted) <= room, f"The spans of {quoted(text)} are over {room} tokens apart. Shorten the text.")
        start = max(0, min((int(wanted.min() + wanted.max()) - room + 1) // 2, len(located) - room))
        tokens, offset = self.join(located.ids[start : start + room])
        moved = tuple((first, stop) for first, stop in (wanted - start + offset).tolist())
        return replace(tokens, spans=moved, cut=len(located) > room)

    def locate(self, texts: Sequence[str]) -> list[TokenOffsets]:
        """Tokenize whole texts, however long, with each token's character offsets."""
        return [
            TokenOffsets(np.array(each.ids, np.int32), *np.array(each.offsets, np.int32).reshape(-1, 2).T.copy())
            for chunk in chunked(texts, _TEXTS_PER_CALL)
            for each in self.backend.encode_batch(chunk, add_special_tokens=False)
        ]

    def join(self, *parts: NDArray[np.int32]) -> tuple[Tokens, int]:
        """Put the special tokens around the ids of a text or a pair. Also return where the last text begins."""
        specials, second_segment = self._templates[len(parts)]
        ids = np.concatenate([specials[0], *(run for pair in zip(parts, specials[1:], strict=True) for run in pair)])
        last_start = len(ids) - len(specials[-1]) - len(parts[-1])
        return Tokens(ids, last_start if second_segment else len(ids)), last_start

    def room(self, texts: int = 1, length: int | None = None) -> int:
        """How many tokens of a text or a pair fit beside the special tokens, in `length` or `max_length`."""
        return self.limit(length) - sum(map(len, self._templates[texts][0]))

    def spell(self, id: int) -> str:
        return self.backend.decode([id], skip_special_tokens=False).strip()

    def show(self, text: Text) -> tuple[list[str], list[Span]]:
        """The tokens that `encode` gives, as strings, and their characters in their own text."""
        encoding = self.backend.encode_batch([text])[0]
        kept = np.flatnonzero(_kept(encoding.sequence_ids, self.max_length))
        tokens, offsets = encoding.tokens, encoding.offsets
        return [tokens[at] for at in kept], [offsets[at] for at in kept]

    @cached_property
    def vocab_size(self) -> int:
        return self.backend.get_vocab_size()

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: id for id, token in self.backend.get_added_tokens_decoder().items() if token.special}

    @cached_property
    def mask_token(self) -> str:
        for token in (self.settings.get("mask_token"), "[MASK]", "<mask>"):
            if isinstance(token, str) and token in self.special_tokens:
                return token
        raise InputError("This checkpoint's tokenizer has no mask token. Choose another encoder.")

    def save(self, folder: Path) -> None:
        (folder / TOKENIZER_FILE).write_text(self.backend.to_str(), encoding="utf-8")
        write_json(folder / TOKENIZER_SETTINGS_FILE, {**self.settings, "model_max_length": self.max_length})

    @cached_property
    def _templates(self) -> dict[int, tuple[list[NDArray[np.int32]], bool]]:
        """For one text and for two: the special ids before, between and after, and whether there are two segments."""
        templates = {}
        for count, encoding in enumerate(self.backend.encode_batch(["a", ("a", "a")]), 1):
            runs = groupby(zip(encoding.ids, encoding.sequence_ids, strict=True), key=lambda token: token[1])
            specials = [np.empty(0, np.int32)] * (count + 1)
            place = 0
            for owner, run in runs:
                if owner is None:
                    specials[place] = np.array([id for id, _ in run], np.int32)
                else:
                    place = owner + 1
            templates[count] = specials, any(encoding.type_ids)
        return templates

    def _starts(self, texts: Sequence[Text], limit: int) -> Sequence[Text]:
        """Drop the ends of very long texts, whose tokens would only be cut off."""
        start_of: dict[str, str] = {}
        size = _CHARACTERS_PER_TOKEN * (limit + _SPARE_TOKENS)
        pending = [part for text in texts for part in ([text] if isinstance(text, str) else text)]
        while pending := [text for text in pending if len(text) > 2 * size and text not in start_of]:
            encodings = self.backend.encode_batch_fast([text[:size] for text in pending])
            for text, encoding in zip(pending, encodings, strict=True):
                # The spare tokens take in any change that the cut makes to the last word.
                if len(encoding) > limit + _SPARE_TOKENS:
                    start_of[text] = text[:size]
            size *= 4

        def shortened(text: Text) -> Text:
            if isinstance(text, str):
                return start_of.get(text, text)
            first, second = (start_of.get(part, part) for part in text)
            return first, second

        return list(map(shortened, texts)) if start_of else texts


def _tokens(encoding: tokenizers.Encoding, limit: int, read_all: bool) -> Tokens:
    ids, segments = np.array(encoding.ids, np.int32), encoding.type_ids
    cut = len(ids) > limit
    if cut:
        kept = _kept(encoding.sequence_ids, limit)
        ids, segments = ids[kept], np.array(segments)[kept].tolist()
    return Tokens(ids, segments.count(0), ((0, len(ids)),) if read_all else ((0, 1),), cut)


def _kept(owners: list[int | None], limit: int) -> NDArray[np.bool_]:
    """Truncate the longer text first. The library's own way keeps every overflow, which is quadratic for a pair."""
    shorter, longer = sorted((np.flatnonzero(np.array(owners) == side) for side in (0, 1)), key=len)
    room = limit - owners.count(None)
    for_shorter = min(len(shorter), room // 2)
    kept = np.ones(len(owners), bool)
    kept[shorter[for_shorter:]] = kept[longer[room - for_shorter :]] = False
    return kept
