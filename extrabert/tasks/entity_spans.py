"""Labels of raw text for `Tagging`: entities, each with its `label` and its `start` and `end` in characters."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from extrabert.data import Example
from extrabert.data.tables.spans import as_span
from extrabert.errors import quoted, require
from extrabert.tokenization.tokens import Span

Entity = tuple[str, int, int]

_WORDS_IN_A_KNOWN_ENTITY = 5


def are_entities(label: Any) -> bool:
    """False for an empty list, which could as well be the tags of no words."""
    return isinstance(label, list | tuple) and bool(label) and isinstance(label[0], Mapping | list | tuple)


def entities_in(label: Iterable[Any]) -> list[Entity]:
    spans = list(map(as_span, label))
    require(all(spans), f'its label is {quoted(label)}. Give [{{"start": ..., "end": ..., "label": ...}}], or [].')
    return [(str(span["label"]), span["start"], span["end"]) for span in spans if span]


def tags_of(entities: Sequence[Entity], pieces: Sequence[Span]) -> list[str]:
    """A BIO tag for each piece of the text. Of entities that overlap, the longest is kept."""
    tags = ["O"] * len(pieces)
    starts, ends = np.array(pieces, int).reshape(-1, 2).T
    for label, start, end in sorted(entities, key=lambda entity: entity[1] - entity[2]):
        first, stop = ends.searchsorted(start, "right"), starts.searchsorted(end)
        if set(tags[first:stop]) == {"O"}:
            tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
    return tags


def known_entities(train: Iterable[Example], texts: Iterable[str]) -> list[list[dict[str, Any]]]:
    """A baseline: the phrases of each text that were entities in training."""
    labelled = (example for example in train if example.spans is None)
    seen = Counter((e.text[start:end], label) for e in labelled for label, start, end in entities_in(e.label))
    label_of = dict(pair for pair, _ in reversed(seen.most_common()))

    def found_in(text: str) -> list[dict[str, Any]]:
        words, found = [word.span() for word in re.finditer(r"\w+", text)], list[dict[str, Any]]()
        for at, (start, _) in enumerate(words):
            ends = [end for _, end in words[at : at + _WORDS_IN_A_KNOWN_ENTITY] if text[start:end] in label_of]
            if ends and not (found and found[-1]["end"] > start):
                found.append({"label": label_of[text[start : ends[-1]]], "start": start, "end": ends[-1]})
        return found

    return list(map(found_in, texts))
