"""From the spellings in each example's list of tags or labels to the labels themselves."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from extrabert.data import labels as label_spellings
from extrabert.data.example import Example
from extrabert.data.table import Table, as_text, fold
from extrabert.errors import InputError, listing, require

ENTITY_TAG = re.compile(r"O|[BIESLU]-.+|[BI]")
_APPLIES = {"0": False, "1": True, "false": False, "true": True}


def name_labels(table: Table, examples: Sequence[Example], labels: Collection[Any] | None, *, are_tags: bool) -> None:
    """Change the lists in place. With names in an order, a number is a position among them."""
    ordered = labels is not None and not isinstance(labels, set | frozenset)
    names = [] if labels is None else label_spellings.in_given_order(labels)
    if ordered and not are_tags and _are_multi_hot(examples, len(names)):
        for example in examples:
            example.label[:] = [
                as_text(n) for n, mark in zip(names, example.label, strict=True) if _APPLIES[fold(mark)]
            ]
    counts = Counter(spelling for example in examples for spelling in example.label)

    def place(spelling: str) -> str:
        return next(example.origin or "" for example in examples if spelling in example.label)

    label_of: dict[str, Any]
    if labels is None and are_tags and not all(map(str.isdecimal, counts)) and not mostly_entity_tags(counts):
        # In other sets of tags, such as a treebank's, letter case can carry meaning.
        label_of = {spelling: spelling for spelling in counts}
    elif labels is None:
        label_of = label_spellings.interpret(counts, {}, ".", ".", place)
    else:
        has_numbers = any(label_spellings.looks_numeric(as_text(name)) for name in names)
        label_of = {s: names[int(s)] for s in counts if not has_numbers and s.isdecimal() and int(s) < len(names)}
        if label_of and not ordered:
            raise InputError(
                f"{place(next(iter(label_of)))}: its labels are numbers, and nothing says which is which of "
                f"{listing(names)}. Give the names in the order of the file's numbers with labels=."
            )
        label_of |= label_spellings.match(counts.keys() - label_of.keys(), names, place)
        table.task["labels"] = names
    if merged := label_spellings.merges(label_of):
        table.notes.append(f"{table.name}: read the labels {'; '.join(merged)}.")
    for example in examples:
        example.label[:] = map(label_of.get, example.label)


def mostly_entity_tags(counts: Mapping[Any, int]) -> bool:
    """Whether tags such as B-person outnumber those that fit no scheme of entities."""
    fitting = {tag: count for tag, count in counts.items() if ENTITY_TAG.fullmatch(str(tag))}
    return sum(count for tag, count in fitting.items() if "-" in tag) > sum(counts.values()) - sum(fitting.values())


def _are_multi_hot(examples: Sequence[Example], count: int) -> bool:
    """Whether each row has a 0 or 1 for every label. As positions, such marks would give the first two labels."""
    if not all(fold(mark) in _APPLIES for example in examples for mark in example.label):
        return False
    odd = next((example for example in examples if len(example.label) != count), None)
    if odd is not None:
        require(
            all(len(example.label) == len(set(example.label)) for example in examples),
            f"{odd.origin}: it has {len(odd.label)} marks for {count} labels. Give a 0 or 1 for each label.",
        )
    return odd is None
