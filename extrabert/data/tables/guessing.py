"""The obvious columns for the roles that the user left open. `free` has the plain names of those without a role."""

import re
from collections.abc import Mapping, Sequence
from statistics import mean

from extrabert.data.cells import alphanumeric, as_text, normalise
from extrabert.data.labels import as_mark, looks_numeric
from extrabert.data.tables import column_names as usual
from extrabert.data.tables.literals import are_lists
from extrabert.data.tables.table import LAYOUTS_READ, SAMPLE_ROWS, Table
from extrabert.errors import InputError, quote_list, require

Free = Mapping[int, str]


def named(free: Free, pattern: str) -> list[int]:
    return [at for at, name in free.items() if re.fullmatch(pattern, name)]


def texts(table: Table, free: Free, *, pair_allowed: bool, has_header: bool) -> list[int]:
    for first, second in usual.PAIRS if pair_allowed else ():
        if len(pair := named(free, first) + named(free, second)) == 2 and free[pair[0]] != free[pair[1]]:
            return pair
    by_name = named(free, "text") or named(free, usual.TEXTS)
    candidates = [at for at in by_name if free[at] == "text" or is_prose(table, at) or not _is_value(table, at)]
    if not candidates:
        # With no usual name to go by, the first row could as well be data, and would be lost as a header.
        doubtful = table.has_title or (table.width == 1 and table.unit == "line" and not table.is_json)
        if (doubtful and not has_header) or any(_is_value(table, at) for at in free):
            raise _may_have_no_header(table)
        candidates = [at for at in free if is_prose(table, at)]
    if len(candidates) != 1:
        remedy = "Name it with text=, and for pairs the second one with text_pair=."
        raise _unclear(table, "text", remedy if candidates else f"{remedy} {LAYOUTS_READ}")
    return candidates


def labels(table: Table, free: Free, *, text_is_named: bool) -> tuple[int, ...]:
    """One column, or several of 0 and 1, or none."""
    candidates = named(free, usual.SURE_LABELS) or named(free, usual.LABELS) or _without_ids(table, free)
    if len(candidates) < 2:
        return tuple(candidates)
    marks = [at for at in candidates if _mostly_marks(_values(table, at))]
    possible = _possible_labels(table, free)
    if len(marks) > 1 and set(possible) <= set(marks):
        return tuple(marks)
    if text_is_named and not named(free, usual.LABELS):
        return ()
    raise _unclear(table, "label", f"Name it with label=. {_to_learn_all(table, possible)}".strip())


def negatives(table: Table, free: Free) -> tuple[int, ...]:
    has_labels = any(map(usual.names_labels, free.values()))
    return () if has_labels else tuple(at for at in free if usual.holds_negatives(table, at))


def note_other_labels(table: Table, taken: Sequence[int], free: Free) -> None:
    # A column such as `label_text` only spells out another.
    others = [at for at in _possible_labels(table, free) if not (taken and free[at].startswith("label"))]
    if others and len(taken) < 2:
        names = quote_list(table.header[at] for at in others)
        table.note(f"{names} could be labels{' too' * len(taken)}. {_to_learn_all(table, [*taken, *others])}".strip())


def split_column(table: Table, free: Free) -> tuple[int, ...]:
    """A good part of its values is enough. Any other is then refused, and does not put test rows into training."""
    for at in named(free, usual.SPLITS):
        values = _values(table, at)
        # A column such as `mode` may have "train" among its classes.
        least = len(values) * (0.1 if "split" in free[at] else 0.9)
        if sum(alphanumeric(value) in usual.PARTS for value in values) > least:
            return (at,)
    return ()


def note_unused_split(table: Table, at: int) -> None:
    if "train" in map(usual.PARTS.get, map(alphanumeric, _values(table, at))):
        table.note(f"took all rows, whatever {table.header[at]!r} says. By default, read_tasks divides them by it.")


def refuse_ids(table: Table, at: int) -> None:
    if re.fullmatch(usual.IDS, alphanumeric(name := table.name_of(at))):
        values = _values(table, at)
        require(len(set(values)) < len(values), f"{table.name}: {name!r} holds ids. Name the labels with label=.")


def is_prose(table: Table, at: int) -> bool:
    values = [cell for cell in table.filled(at) if isinstance(cell, str)]
    is_long = bool(values) and mean(len(value.split()) for value in values) >= 3
    return is_long and len(set(values)) > len(values) / 2 and not are_lists(values)


def _mostly_marks(values: Sequence[str]) -> bool:
    """A stray value is then refused at its line. A class 2 beside 0 and 1 is no stray, however rare."""
    strays = [value for value in values if as_mark(value) is None]
    return len(strays) < len(values) / 10 and not any(map(str.isdecimal, strays))


def _without_ids(table: Table, free: Free) -> list[int]:
    others = [at for at in free if at not in named(free, f"{usual.IDS}|{usual.ROW_NUMBERS}")]
    return [at for at in others if not re.search(usual.ID_ENDING, normalise(table.header[at]))]


def _possible_labels(table: Table, free: Free) -> list[int]:
    """Columns of lists, of scores, or of values that repeat."""

    def could_be(at: int) -> bool:
        values = _values(table, at)
        if are_lists(table.filled(at)):
            return len(set(values)) > 1 and free[at] not in ("tokens", "words")
        # The first rows of a sorted file may all have the same label.
        varies = len(set(values)) > 1 or (bool(values) and len(table.sample) == SAMPLE_ROWS)
        repeats = len(set(values)) <= 0.75 * len(values) and not is_prose(table, at)
        are_scores = all(map(looks_numeric, values)) and not all(map(str.isdecimal, values))
        return varies and (repeats or are_scores or re.fullmatch(usual.LABELS, free[at]) is not None)

    return list(filter(could_be, _without_ids(table, free)))


def _to_learn_all(table: Table, columns: Sequence[int]) -> str:
    names = [table.header[at] for at in sorted(columns)]
    return f"To learn them all, use read_tasks with label={names!r}." if len(names) > 1 else ""


def _may_have_no_header(table: Table) -> InputError:
    lengths = [sum(map(len, _values(table, at))) for at in range(table.width)]
    text = lengths.index(max(lengths))
    others = [at for at in range(table.width) if at != text and len(set(_values(table, at))) > 1]
    label = min(others, key=lambda at: len(set(_values(table, at))), default=None)
    found = f"{table.name} may have no header: its table starts with {quote_list(table.header)}."
    if label is None:
        return InputError(
            f"{found} It has no column of labels. For texts alone, name the header with text=, or give text=0 if "
            f"there is none; for plain text to learn a language from, give format='documents'. {LAYOUTS_READ}"
        )
    return InputError(
        f"{found} If that is the header, name the texts with text=. If not, give positions, as in "
        f"text={text}, label={label}. For plain text to learn a language from, give format='documents'."
    )


def _is_value(table: Table, at: int) -> bool:
    """Whether a header cell looks like one more of its column's values."""
    name = table.header[at]
    repeated = name != "" and normalise(name) in map(normalise, _values(table, at))
    return repeated or len(name.split()) > 4 or re.fullmatch(r"-?[\d.,]+", name) is not None


def _values(table: Table, at: int) -> list[str]:
    return [text for _, cells in table.sample if (text := as_text(cells[at]))]


def _unclear(table: Table, role: str, remedy: str) -> InputError:
    columns = quote_list(table.header, 50)
    return InputError(f"{table.name}: it is unclear which column is the {role}: {columns}. {remedy}")
