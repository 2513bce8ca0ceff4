"""From the ways that a column spells its labels to the labels themselves."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from extrabert.data.example import Example
from extrabert.data.table import as_text, fold
from extrabert.errors import InputError, listing, quoted

_BOOLEANS = {"true": True, "false": False}
_NOT_AVAILABLE = re.compile(r"#?n[./]?a\.?|<na>|nan|null|\?+|--+|[\u2013\u2014]|#(div/0|value|ref|num|null)!|#name\?")


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    # A leading zero marks a code, such as 007, and not a number.
    whole = rf"0|[1-9][0-9]{{0,30}}|[1-9][0-9]{{0,2}}(?:[{grouping} '\u2019][0-9]{{3}}){{1,9}}"
    fraction = rf"[{decimal}][0-9]+"
    return re.compile(rf"[-+\u2212]?(?:(?:{whole})(?:{fraction})?|{fraction})(?:[eE][-+]?[0-9]{{1,2}})?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def label_key(label: Any) -> Any:
    """Equal for labels that differ only in letter case, spaces, or being a number or its digits."""
    spelling = _plain(as_text(label))
    return _number(spelling, ".") if _NUMBERS["."].fullmatch(spelling) else spelling


def looks_numeric(spelling: str) -> bool:
    """Whether it is a number, perhaps with a currency or percent sign."""
    return any(pattern.fullmatch(fold(spelling).strip("%$€£¥ ")) for pattern in _NUMBERS.values())


def not_available(counts: Mapping[str, int]) -> list[str]:
    """The spellings, such as N/A, that mean "no label" because all the others are numbers."""
    marks = [spelling for spelling in counts if _NOT_AVAILABLE.fullmatch(fold(spelling))]
    # Python writes a missing value as None. Where many rows have it, it is more likely the lowest level of a scale.
    marks += [s for s in counts if fold(s) == "none" and counts[s] < sum(counts.values()) / 5]
    numbers = counts.keys() - {"", "-", *marks}
    return marks if marks and len(numbers) > 1 and all(map(looks_numeric, numbers)) else []


def fit_decimal_mark(spellings: Iterable[str], mark: str) -> bool:
    return all(_NUMBERS[mark].fullmatch(fold(spelling)) for spelling in spellings)


def in_given_order(labels: Collection[Any]) -> list[Any]:
    """A set has no order of its own that would be the same in the next process."""
    return sorted(labels, key=str) if isinstance(labels, set | frozenset) else list(labels)


def is_total(text: str, spelling: str) -> bool:
    """Whether a sheet's last row only adds up its column."""
    return re.fullmatch(r"(grand )?totals?:?|sum:?", fold(text)) is not None and looks_numeric(spelling)


def interpret(
    counts: Mapping[str, int],
    known: Mapping[str, float],
    decimal: str | None,
    usual_decimal: str | None,
    place: Callable[[str], str],
) -> dict[str, Any]:
    """Map each spelling to a number or a boolean if all are such, and else to the commonest of its like.

    `known` has the cells that the file stores as numbers, to which no decimal mark applies.
    """
    typed = [spelling for spelling in counts if spelling not in known]
    numbers = _as_numbers(typed, decimal, usual_decimal, place)
    if len(numbers) == len(typed):
        numbers |= {spelling: known[spelling] for spelling in counts if spelling in known}
        whole = all(float(number).is_integer() for number in numbers.values())
        return {spelling: int(number) if whole else float(number) for spelling, number in numbers.items()}
    if all(fold(spelling) in _BOOLEANS for spelling in counts):
        return {spelling: _BOOLEANS[fold(spelling)] for spelling in counts}
    commonest: dict[str, str] = {}
    for spelling, _ in Counter(counts).most_common():
        commonest.setdefault(_plain(spelling), spelling)
    return {spelling: commonest[_plain(spelling)] for spelling in counts}


def match(spellings: Collection[str], labels: Collection[Any], place: Callable[[str], str]) -> dict[str, Any]:
    """Map each spelling to the user's label: the one written just so, or else the only one like it."""
    exact = {as_text(label): label for label in labels}
    alike = defaultdict(list)
    for label in labels:
        alike[label_key(label)].append(label)
    matched = {}
    for spelling in spellings:
        fitting = [exact[spelling]] if spelling in exact else alike[label_key(spelling)]
        if not fitting and _NUMBERS[","].fullmatch(spelling):
            fitting = alike[_number(spelling, ",")]
        if len(fitting) != 1:
            raise InputError(
                f"{place(spelling)}: the label {quoted(spelling)} is not among these: "
                f"{listing(sorted(labels, key=str))}. Correct it, or leave such rows out with missing=."
            )
        matched[spelling] = fitting[0]
    return matched


def merges(label_of: Mapping[str, Any]) -> list[str]:
    """Say which spellings became one label."""
    spellings = defaultdict(list)
    for spelling, label in label_of.items():
        spellings[label].append(spelling)
    merged = [f"{listing(alike)} as {quoted(label)}" for label, alike in spellings.items() if len(alike) > 1]
    # Scores written with more or fewer zeros are many and dull.
    most = 3 if any(isinstance(label, float) for label in spellings) else len(merged)
    return merged if len(merged) <= most else [*merged[:most], f"and {len(merged) - most} more"]


def respelled(examples: Iterable[Example], like: Iterable[Example]) -> list[Example]:
    """Spell each label as the other examples do. Spellings that either side keeps apart stay as they are."""
    examples = list(examples)
    ours, theirs = _spellings(examples), _spellings(like)
    alike = [(*ours[key], *theirs[key]) for key in ours.keys() & theirs.keys()]
    new = {both[0]: both[1] for both in alike if len(both) == 2 and both[0] != both[1]}

    def changed(example: Example) -> Example:
        labels = [new.get(label, label) for label in classes_of(example)]
        if labels == classes_of(example):
            return example
        return replace(example, label=labels if isinstance(example.label, list) else labels[0])

    return list(map(changed, examples)) if new else examples


def classes_of(example: Example) -> list[Any]:
    """Its classes: no scores, and no tags of words."""
    labels = example.label if isinstance(example.label, list) else [example.label]
    return labels if example.spans is None and all(isinstance(label, str | int) for label in labels) else []


def _spellings(examples: Iterable[Example]) -> dict[Any, list[Any]]:
    found = defaultdict(list)
    for label in {label for example in examples for label in classes_of(example)}:
        found[label_key(label)].append(label)
    return found


def joined(spellings: Collection[str]) -> str | None:
    """A spelling such as "a, b" in a column where "a" and "b" also stand alone, if most that have a comma are so."""
    parts = {spelling: [part.strip() for part in re.split("[,;|]", spelling)] for spelling in spellings}
    several = [spelling for spelling in spellings if len(parts[spelling]) > 1]
    known = [spelling for spelling in several if all(part in spellings for part in parts[spelling])]
    return known[0] if len(known) > 0.9 * len(several) else None


def _plain(spelling: str) -> str:
    """A word's closing full stop is a slip of the hand."""
    return re.sub(r"(?<=[^\W\d])\.$", "", fold(spelling))


def _as_numbers(
    spellings: Collection[str], decimal: str | None, usual_decimal: str | None, place: Callable[[str], str]
) -> dict[str, float]:
    """Read a column with the decimal mark that fits all of it. `usual_decimal` settles 1.234, but never 1,234."""
    marks = [mark for mark in (decimal or ".,") if fit_decimal_mark(spellings, mark)]
    if len(marks) == 2:
        doubtful = next((spelling for spelling in spellings if "," in spelling or "." in spelling), None)
        if doubtful is not None and ("," in doubtful or usual_decimal is None):
            raise InputError(
                f"{place(doubtful)}: the label {doubtful} could be {_number(doubtful, '.')} or "
                f"{_number(doubtful, ',')}. Say which mark starts the decimals with decimal='.' or decimal=','."
            )
    return {spelling: _number(spelling, marks[0]) for spelling in spellings} if marks else {}


def _number(spelling: str, decimal: str) -> float:
    plain = re.sub(rf"[^-+0-9eE{decimal}]", "", fold(spelling).replace("\u2212", "-")).replace(decimal, ".")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
