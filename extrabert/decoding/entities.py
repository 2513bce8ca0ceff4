"""Entities from tags such as B-person, by the rules of the CoNLL evaluation. IOB1, BIOES, BMES and BILOU too."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert.data.labels import ENTITY_TAG
from extrabert.tokenization.tokens import Span


@dataclass(frozen=True, slots=True)
class Words:
    """A text that is being tagged. `places` has its pieces' characters, or is None where the user gave words."""

    text: str
    places: list[Span] | None
    word_of_row: list[int]


def answer(best: NDArray[Any], words: Words, labels: Sequence[Any], marks_entities: bool) -> list[Any]:
    """From each row's best label index to a tag for each word or, for raw text, to dicts with character offsets."""
    tags, places = [labels[index] for index in best[np.argsort(words.word_of_row)].tolist()], words.places
    if places is None:
        return tags
    if marks_entities:
        join_pieces(tags, [before[1] == after[0] for before, after in pairwise(places)])
    found = [(label, places[first][0], places[stop - 1][1]) for label, first, stop in units(tags, marks_entities)]
    return [{"text": words.text[start:end], "label": label, "start": start, "end": end} for label, start, end in found]


def units(tags: Sequence[Any], marks_entities: bool) -> list[tuple[Any, int, int]]:
    return find(tags) if marks_entities else [(tag, at, at + 1) for at, tag in enumerate(tags)]


def is_scheme(tags: Collection[Any]) -> bool:
    marked = all(isinstance(tag, str) and ENTITY_TAG.fullmatch(tag) for tag in tags)
    return marked and any(tag[0] in "BISU" for tag in tags)


def inside(tag: str) -> str:
    """The tag that continues this one's entity."""
    return tag if tag == "O" else f"I{tag[1:]}"


def join_pieces(tags: list[str], touching: Sequence[bool]) -> None:
    """A word's first piece has its tag, and the others the `inside` one. If that tag ends an entity, move the end."""
    for at, touches in enumerate(touching):
        if touches and tags[at][0] in "SUEL" and tags[at + 1] == inside(tags[at]):
            tags[at : at + 2] = ("B" if tags[at][0] in "SU" else "I") + tags[at][1:], "E" + tags[at][1:]


def find(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each entity's label, its first word and the word after its last."""
    found: list[tuple[str, int, int]] = []
    before = "O"
    for at, tag in enumerate(tags):
        if tag[0] in "IMEL" and before[0] in "BIM" and tag[1:] == before[1:]:
            found[-1] = (*found[-1][:2], at + 1)
        elif tag != "O":
            found.append((tag[2:] or "entity", at, at + 1))
        before = tag
    return found
