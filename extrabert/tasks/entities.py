"""Entities from tags such as B-person, by the rules of the CoNLL evaluation. IOB1, BIOES and BILOU work too."""

from collections.abc import Collection, Sequence
from typing import Any

from extrabert.data.label_lists import ENTITY_TAG


def is_scheme(tags: Collection[Any]) -> bool:
    marked = all(isinstance(tag, str) and ENTITY_TAG.fullmatch(tag) for tag in tags)
    return marked and any(tag[0] in "BISU" for tag in tags)


def inside(tag: str) -> str:
    """The tag that continues this one's entity."""
    return tag if tag == "O" else f"I{tag[1:]}"


def continuations(tags: Collection[Any]) -> set[str]:
    return set(map(inside, tags)) if is_scheme(tags) else set()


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
        if tag[0] in "IEL" and before[0] in "BI" and tag[1:] == before[1:]:
            found[-1] = (*found[-1][:2], at + 1)
        elif tag != "O":
            found.append((tag[2:] or "entity", at, at + 1))
        before = tag
    return found
