"""Entities as character spans, under the keys that annotation tools give them."""

from collections.abc import Mapping, Sequence
from typing import Any

from extrabert.data.cells import alphanumeric, is_list
from extrabert.data.tables.literals import parse_literal

_KEYS = {
    "start": ("start", "startoffset", "startchar", "charstart", "startpos", "startidx", "startindex", "begin", "from"),
    "end": ("end", "endoffset", "endchar", "charend", "endpos", "endidx", "endindex", "stop", "to"),
    "label": ("label", "labels", "entitygroup", "entitytype", "type", "tag", "category", "class", "entity"),
    "text": ("text", "mention"),
}


def as_span(value: Any) -> dict[str, Any] | None:
    """A dict of `start`, `end`, `label` and `text`, which may be None. None if the value is no span."""
    if isinstance(value, Mapping):
        given = {alphanumeric(str(key)): part for key, part in value.items() if part is not None}
        value = [next((given[key] for key in keys if key in given), None) for keys in _KEYS.values()]
    elif is_list(value) and len(value) == 3:
        value = [*value, None]
    else:
        return None
    start, end, label, text = value
    label = label[0] if is_list(label) and len(label) == 1 else label
    is_span = _is_whole(start) and _is_whole(end) and isinstance(label, str | int)
    return {"text": text, "label": label, "start": int(start), "end": int(end)} if is_span else None


def hold_spans(cells: Sequence[Any]) -> bool:
    return any(is_list(value) and any(map(as_span, value)) for value in map(parse_literal, cells))


def _is_whole(value: Any) -> bool:
    return value.isdecimal() if isinstance(value, str) else hasattr(value, "__float__") and float(value).is_integer()
