"""Texts to token ids, through the `tokenizers` library."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

Text = str | tuple[str, str]

# The tokenizer reports far more than ids, so it gets a long list in pieces.
_TEXTS_PER_CALL = 4096


@dataclass(frozen=True, slots=True)
class Tokens:
    """One sequence for the encoder, and the places in it that a head reads."""

    ids: NDArray[np.int32]
    second_start: int
    """Where the second segment of a pair begins; the length, for a single text."""
    spans: tuple[tuple[int, int], ...] = ((0, 1),)
    """Each `(start, stop)` gives the head one vector: the mean of those tokens' vectors."""
    cut: bool = False
    """Whether the text was too long and lost its end."""

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer:
    """A checkpoint's tokenizer. It never pads, and cuts only at `max_length`. Threads may share it."""

    def __init__(self, backend: tokenizers.Tokenizer, settings: dict[str, Any], max_length: int) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.settings = settings
        self.max_length = max_length

    def encode(self, texts: Sequence[Text], *, read_all: bool = False) -> list[Tokens]:
        """Tokenize texts or joint pairs. A head reads the first token of each, or with `read_all` the mean of all."""
        return [
            self._tokens(encoding, read_all)
            for start in range(0, len(texts), _TEXTS_PER_CALL)
            for encoding in self.backend.encode_batch_fast(texts[start : start + _TEXTS_PER_CALL])
        ]

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self.backend.to_str(), encoding="utf-8")
        settings = {**self.settings, "model_max_length": self.max_length}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2), encoding="utf-8")

    def _tokens(self, encoding: tokenizers.Encoding, read_all: bool) -> Tokens:
        ids, segments = np.array(encoding.ids, np.int32), encoding.type_ids
        cut = len(ids) > self.max_length
        if cut:
            kept = self._kept(encoding.sequence_ids)
            ids, segments = ids[kept], np.array(segments)[kept].tolist()
        return Tokens(ids, segments.count(0), ((0, len(ids)),) if read_all else ((0, 1),), cut)

    def _kept(self, owners: list[int | None]) -> NDArray[np.bool_]:
        """Cut the longer text first. The library's own cutting keeps every overflow, which is quadratic for a pair."""
        shorter, longer = sorted((np.flatnonzero(np.array(owners) == side) for side in (0, 1)), key=len)
        room = self.max_length - owners.count(None)
        for_shorter = min(len(shorter), room // 2)
        kept = np.ones(len(owners), bool)
        kept[shorter[for_shorter:]] = kept[longer[room - for_shorter :]] = False
        return kept
