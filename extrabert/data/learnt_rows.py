"""Bloom filters of the rows that weights have learnt: enough to keep them out of dev, too coarse to reveal one."""

import base64
import hashlib
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.data.cells import alphanumeric
from extrabert.data.example import Example

Keys = NDArray[np.uint64]

# One unseen row in this many matches a sketch by chance.
_BITS_PER_KEY = 16
_DEV_ROWS_PER_SALT = 4
_CHARACTERS_COMPARED = 10_000


def comparison_form(text: str) -> str:
    """What a text shares with its copies in another case, spacing or punctuation."""
    start = text[:_CHARACTERS_COMPARED]
    return alphanumeric(start) or start


def key_of(*parts: str) -> int:
    content = "\n".join(parts).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")


def row_keys(examples: Iterable[Example], *, labelled: bool, with_sides: bool = False) -> Keys:
    """A key for each row's texts, in either order. `with_sides` adds one for each text of a pair.

    Masked LM sees a text but not its label, so a key's last bit says whether the label was learnt.
    """
    keys = []
    for example in examples:
        texts = sorted(set(map(comparison_form, example.texts)))
        keys.append(key_of(*texts))
        if with_sides and len(texts) > 1:
            keys += map(key_of, texts)
    return np.array(keys, np.uint64) // 2 * 2 + np.uint64(labelled)


@dataclass(frozen=True)
class Sketch:
    """A Bloom filter with one hash. Every key that went in matches it, and so does one other key in 16."""

    bits: bytes
    salts: bytes

    @classmethod
    def of(cls, keys: Keys, dev_keys: Keys) -> Self:
        """Salts are redrawn until no dev key matches, so that a later run can score the same rows.

        Dev keys so leave no trace: they look like the other 15 in 16 of all possible keys.
        """
        dev_keys = np.setdiff1d(dev_keys, keys)
        random = np.random.default_rng(np.bitwise_xor.reduce(keys))
        salts = random.integers(256, size=len(dev_keys) // _DEV_ROWS_PER_SALT + 1, dtype=np.uint8)
        while True:
            bits = np.zeros(_BITS_PER_KEY * max(1, len(keys)), bool)
            bits[_positions(keys, salts, len(bits))] = True
            clashes = dev_keys[bits[_positions(dev_keys, salts, len(bits))]]
            if not len(clashes):
                return cls(np.packbits(bits).tobytes(), salts.tobytes())
            salts[clashes // 2 % len(salts)] = random.integers(256, size=len(clashes))

    def matches(self, keys: Keys) -> NDArray[np.bool_]:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8)).view(bool)
        return bits[_positions(keys, np.frombuffer(self.salts, np.uint8), len(bits))]

    def to_json(self) -> dict[str, str]:
        return {name: base64.b64encode(value).decode() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, str]) -> Self:
        bits, salts = (base64.b64decode(stored[name], validate=True) for name in ("bits", "salts"))
        if not (bits and salts):
            raise ValueError("a sketch is empty")
        return cls(bits, salts)


def _positions(keys: Keys, salts: NDArray[np.uint8], size: int) -> Keys:
    """Each salt has its own odd multiplier, and a product's high bits depend on all of the key's."""
    multipliers = (2 * salts[keys // 2 % len(salts)].astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    return (keys * multipliers >> np.uint64(32)) % size


@dataclass(frozen=True)
class LearntRows:
    """A sketch from each training that taught the weights new rows. A row that matches none was never learnt.

    Attributes:
        sketches, plain_sketches: Of rows that were learnt with their labels, and without.
        unrecorded_tasks: Tasks that were trained with no sketch, by another library or in format 1.
        old_dev: A model of format 1 has no sketch, but lists the CRC32s of its dev rows. They are never saved again.
        old_dev_sketch: What is saved in their place. It can show that a file is the old one, but not its dev rows.
    """

    sketches: tuple[Sketch, ...] = ()
    plain_sketches: tuple[Sketch, ...] = ()
    unrecorded_tasks: frozenset[str] = frozenset()
    old_dev: frozenset[int] = frozenset()
    old_dev_sketch: Sketch | None = None

    def may_include(self, keys: Keys) -> NDArray[np.bool_]:
        found = np.zeros(len(keys), bool)
        for last_bit, sketches in enumerate([self.plain_sketches, self.sketches]):
            for sketch in sketches:
                found |= sketch.matches(keys) & (keys % 2 == last_bit)
        return found

    def estimate_learnt(self, keys: Keys) -> int:
        """About how many of these rows were learnt, or 0 if chance could explain their matches."""
        keys = np.unique(keys)
        sketches = self.sketches if keys.size and keys[0] % 2 else self.plain_sketches
        return _beyond_chance(int(self.may_include(keys).sum()), len(keys), len(sketches))

    def adding(self, keys: Keys, dev_keys: Keys) -> Self:
        new = np.unique(keys[~self.may_include(keys)])
        plain, labelled = (
            [Sketch.of(part, dev_keys)] if len(part) else [] for part in (new[new % 2 == 0], new[new % 2 == 1])
        )
        return replace(self, sketches=(*self.sketches, *labelled), plain_sketches=(*self.plain_sketches, *plain))

    def merged(self, other: Self) -> Self:
        sketches, plain_sketches = self.sketches + other.sketches, self.plain_sketches + other.plain_sketches
        return replace(
            self, sketches=tuple(dict.fromkeys(sketches)), plain_sketches=tuple(dict.fromkeys(plain_sketches))
        )

    @property
    def is_from_format_1(self) -> bool:
        return bool(self.old_dev or self.old_dev_sketch)

    def are_old_dev(self, examples: Sequence[Example]) -> NDArray[np.bool_]:
        return np.array([bool(self.old_dev) and _checksum(example) in self.old_dev for example in examples], bool)

    def without_old_dev(self, examples: Sequence[Example]) -> Self:
        return replace(self, old_dev=self.old_dev.difference(map(_checksum, examples)))

    def is_old_file(self, examples: Sequence[Example]) -> bool:
        """Whether more old dev rows are among these than chance gives. Then the weights have learnt the others."""
        checksums = set(map(_checksum, examples))
        if self.old_dev_sketch:
            matches = self.old_dev_sketch.matches(np.array(list(checksums), np.uint64))
            return _beyond_chance(int(matches.sum()), len(matches), sketches=1) > 0
        # That format held out a tenth of a file, and at most 2,000 rows.
        enough = min(len(self.old_dev), max(3, min(len(checksums) / 100, 1000)))
        return len(self.old_dev & checksums) >= max(1, enough)

    def to_json(self) -> dict[str, Any]:
        old_dev = self.old_dev_sketch
        if self.old_dev:
            old_dev = Sketch.of(np.array(sorted(self.old_dev), np.uint64), np.empty(0, np.uint64))
        return {
            "sketches": [sketch.to_json() for sketch in self.sketches],
            "plain_sketches": [sketch.to_json() for sketch in self.plain_sketches],
            "unrecorded_tasks": sorted(self.unrecorded_tasks),
            "old_dev": old_dev and old_dev.to_json(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        old_dev = None if stored["old_dev"] is None else Sketch.from_json(stored["old_dev"])
        labelled, plain = (tuple(map(Sketch.from_json, stored[name])) for name in ("sketches", "plain_sketches"))
        return cls(labelled, plain, frozenset(map(str, stored["unrecorded_tasks"])), old_dev_sketch=old_dev)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no more than a saved model does."""
        return type(self).from_json, (self.to_json(),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _beyond_chance(matches: int, rows: int, sketches: int) -> int:
    rate = 1 - (1 - 1 / _BITS_PER_KEY) ** sketches
    excess = matches - rate * rows
    return round(excess / (1 - rate)) if excess > 3 * math.sqrt(rate * rows) + 1 else 0


def _checksum(example: Example) -> int:
    return zlib.crc32("\n".join(alphanumeric(text) or text for text in example.texts).encode())
