"""fastText's training files: a text on each line, with labels such as `__label__late` before or after it."""

import re
from collections.abc import Iterable, Sequence

from extrabert.data.tables.table import Table

_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?: ,)?(?!\S)")


def looks_like_fasttext(head: Sequence[str]) -> bool:
    lines = list(filter(str.strip, head))
    labelled = [_LABEL.search(line) is not None for line in lines]
    return bool(lines) and labelled[0] and sum(labelled) > len(lines) / 2


def read_fasttext(name: str, lines: Iterable[str]) -> Table:
    """If no line has two labels, each text has one class."""
    found = [(n, _LABEL.sub("", line).strip(), _LABEL.findall(line)) for n, line in enumerate(lines, 1) if line.strip()]
    are_lists = any(len(labels) > 1 for _, _, labels in found)
    rows = ((n, [text, (labels if are_lists else labels[0]) if labels else None]) for n, text, labels in found)
    return Table(name, ["text", "label"], rows)
