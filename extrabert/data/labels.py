"""From the ways that a column spells its labels to the labels themselves."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from extrabert.data.cells import as_text, normalise
from extrabert.data.example import Example, PartialLabels
from extrabert.errors import InputError, quote_list, quoted

ENTITY_TAG = re.compile(r"O|[BIMESLU]-.+|[BI]")
LIST_MARKS = ",;|#\n"
_BOOLEANS = {"true": True, "false": False}
_MARKS: dict[Any, bool] = {"0": False, "1": True, 0: False, 1: True, **_BOOLEANS}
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
    return any(pattern.fullmatch(normalise(spelling).strip("%$€£¥ ")) for pattern in _NUMBERS.values())


def not_available(counts: Mapping[str, int]) -> list[str]:
    """The spellings, such as N/A, that mean "no label" because all the others are numbers."""
    marks = [spelling for spelling in counts if _NOT_AVAILABLE.fullmatch(normalise(spelling))]
    # Python writes a missing value as None. Where many rows have it, it is more likely the lowest level of a scale.
    marks += [s for s in counts if normalise(s) == "none" and counts[s] < sum(counts.values()) / 5]
    numbers = counts.keys() - {"", "-", *marks}
    return marks if marks and len(numbers) > 1 and all(map(looks_numeric, numbers)) else []


def fit_decimal_mark(spellings: Iterable[str], mark: str) -> bool:
    return all(_NUMBERS[mark].fullmatch(normalise(spelling)) for spelling in spellings)


def in_given_order(labels: Collection[Any]) -> list[Any]:
    """A set has no order of its own that would be the same in the next process."""
    return sorted(labels, key=str) if isinstance(labels, set | frozenset) else list(labels)


def is_total(text: str, spelling: str) -> bool:
    """Whether a sheet's last row only adds up its column."""
    return re.fullmatch(r"(grand )?totals?:?|sum:?", normalise(text)) is not None and looks_numeric(spelling)


def interpret(
    counts: Mapping[str, int],
    known: Mapping[str, float],
    decimal: str | None,
    point_is_usual: bool,
    place: Callable[[str], str],
) -> dict[str, Any]:
    """Map each spelling to a number or a boolean if all are such, and else to its commonest variant.

    `known` has the cells that the file stores as numbers, to which no decimal mark applies.
    """
    typed = [spelling for spelling in counts if spelling not in known]
    numbers = _as_numbers(typed, decimal, point_is_usual, place)
    if len(numbers) == len(typed):
        numbers |= {spelling: known[spelling] for spelling in counts if spelling in known}
        whole = all(float(number).is_integer() for number in numbers.values())
        return {spelling: int(number) if whole else float(number) for spelling, number in numbers.items()}
    if all(normalise(spelling) in _BOOLEANS for spelling in counts):
        return {spelling: _BOOLEANS[normalise(spelling)] for spelling in counts}
    commonest: dict[str, str] = {}
    for spelling, _ in Counter(counts).most_common():
        commonest.setdefault(_plain(spelling), spelling)
    return {spelling: commonest[_plain(spelling)] for spelling in counts}


def match(
    spellings: Collection[str], labels: Collection[Any], place: Callable[[str], str], *, by_position: bool = False
) -> dict[str, Any]:
    """Map each spelling to one of the user's labels: the one that is written the same, or else the only similar one.

    With `by_position`, a number is an index into the labels, unless those are numbers themselves.
    """
    names = in_given_order(labels)
    exact, similar = {as_text(label): label for label in names}, defaultdict(list)
    for label in names:
        similar[label_key(label)].append(label)
    by_position = by_position and not any(map(looks_numeric, exact))
    matched = {}
    for spelling in spellings:
        fitting = [exact[spelling]] if spelling in exact else similar[label_key(spelling)]
        if by_position and spelling.isdecimal() and int(spelling) < len(names):
            if isinstance(labels, set | frozenset):
                raise InputError(
                    f"{place(spelling)}: its labels are numbers, and nothing says which is which of "
                    f"{quote_list(names)}. Give the names in the order of the file's numbers with labels=."
                )
            fitting = [names[int(spelling)]]
        elif not fitting and _NUMBERS[","].fullmatch(spelling):
            fitting = similar[_number(spelling, ",")]
        if len(fitting) != 1:
            raise InputError(
                f"{place(spelling)}: the label {quoted(spelling)} is not among these: "
                f"{quote_list(sorted(labels, key=str))}. Correct it, or leave such rows out with missing=."
            )
        matched[spelling] = fitting[0]
    return matched


def as_mark(cell: Any) -> bool | None:
    """Whether a 0 or 1, or a word for one, says that its label applies. None for anything else."""
    spelling = as_text(cell)
    return _MARKS.get(spelling if spelling in _MARKS else label_key(spelling))


def are_multi_hot(rows: Collection[Collection[Any]], width: int | None = None) -> bool:
    """Whether rows hold a 0 or 1 for each label, and are not lists of the labels 0 and 1.

    They do if some row repeats a mark, or if every row is `width` long.
    """
    if not all(as_mark(mark) is not None for row in rows for mark in row):
        return False
    return any(len(set(row)) < len(row) for row in rows) or all(len(row) == width for row in rows)


def mostly_entity_tags(counts: Mapping[Any, int]) -> bool:
    """Whether tags such as B-person outnumber those that fit no entity scheme."""
    fitting = {tag: count for tag, count in counts.items() if ENTITY_TAG.fullmatch(str(tag))}
    return sum(count for tag, count in fitting.items() if "-" in tag) > sum(counts.values()) - sum(fitting.values())


def merges(label_of: Mapping[str, Any]) -> list[str]:
    """Say which spellings became one label."""
    spellings = defaultdict(list)
    for spelling, label in label_of.items():
        spellings[label].append(spelling)
    merged = [f"{quote_list(alike)} as {quoted(label)}" for label, alike in spellings.items() if len(alike) > 1]
    # Scores written with more or fewer zeros are many and dull.
    most = 3 if any(isinstance(label, float) for label in spellings) else len(merged)
    return merged if len(merged) <= most else [*merged[:most], f"and {len(merged) - most} more"]


def match_spellings(examples: Iterable[Example], like: Iterable[Example]) -> list[Example]:
    """Spell each label as the other examples do. Spellings that either side keeps apart stay as they are."""
    examples = list(examples)
    ours, theirs = _spellings(examples), _spellings(like)
    alike = [(*ours[key], *theirs[key]) for key in ours.keys() & theirs.keys()]
    new = {both[0]: both[1] for both in alike if len(both) == 2 and both[0] != both[1]}

    def changed(example: Example) -> Example:
        labels = [new.get(label, label) for label in classes_of(example)]
        if labels == classes_of(example):
            return example
        if isinstance(example.label, PartialLabels):
            labels = PartialLabels(labels, [new.get(label, label) for label in example.label.unknown])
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


def joined(spellings: Collection[str]) -> list[str]:
    """The spellings such as "a, b", if most of them hold several labels that also stand alone."""
    parts = {spelling: [part.strip() for part in re.split(f"[{LIST_MARKS}]", spelling)] for spelling in spellings}
    several = [spelling for spelling in spellings if len(parts[spelling]) > 1]
    alone = set(map(_plain, spellings))
    # "Paris, France" and "Lyon, France" share a part too, but none of their parts stands alone.
    known = [spelling for spelling in several if sum(_plain(part) in alone for part in parts[spelling]) > 1]
    return known if len(known) > len(several) / 2 else []


def _plain(spelling: str) -> str:
    """A full stop after a word is taken for a typo."""
    return re.sub(r"(?<=[^\W\d])\.$", "", normalise(spelling))


def _as_numbers(
    spellings: Collection[str], decimal: str | None, point_is_usual: bool, place: Callable[[str], str]
) -> dict[str, float]:
    """Read a column with the decimal mark that fits all of it. `point_is_usual` decides 1.234, but never 1,234."""
    marks = [mark for mark in (decimal or ".,") if fit_decimal_mark(spellings, mark)]
    if len(marks) == 2:
        doubtful = next((spelling for spelling in spellings if "," in spelling or "." in spelling), None)
        if doubtful is not None and ("," in doubtful or not point_is_usual):
            raise InputError(
                f"{place(doubtful)}: the label {doubtful} could be {_number(doubtful, '.')} or "
                f"{_number(doubtful, ',')}. Say which mark starts the decimals with decimal='.' or decimal=','."
            )
    return {spelling: _number(spelling, marks[0]) for spelling in spellings} if marks else {}


def _number(spelling: str, decimal: str) -> float:
    plain = re.sub(rf"[^-+0-9eE{decimal}]", "", normalise(spelling).replace("\u2212", "-")).replace(decimal, ".")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
