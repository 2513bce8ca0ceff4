"""Plain text, as documents to learn a language from."""

import re
from collections.abc import Iterable

from extrabert.data.tables.table import Table
from extrabert.errors import require

# WikiText opens each article so. Its sections have more equals signs.
_TITLE = re.compile(r"(?:\A\s*|\n[ \t]*\n) ?= [^=\n][^\n]* = ?\n(?=[ \t]*\n)")
_BLANK_LINES = re.compile(r"\n\s*\n")


def read_documents(name: str, lines: Iterable[str]) -> Table:
    """Documents are separated by WikiText's titles if the file has them, else by blank lines, else by line breaks."""
    text = "\n".join(line.rstrip() for line in lines).rstrip()
    require(text, f"{name} is empty. Give a file of plain text.")
    first = len(text) - len(text.lstrip())
    between = _TITLE if _TITLE.match(text) else _BLANK_LINES if _BLANK_LINES.search(text, first) else re.compile("\n")
    rows, line, start = [], 1, 0
    for end, following in [*(gap.span() for gap in between.finditer(text)), (len(text), len(text))]:
        if document := text[start:end].strip():
            rows.append((line, [document]))
        line, start = line + text.count("\n", start, following), following
    return Table(name, ["text"], iter(rows), roles={"text": "text"}, is_one_task=True, task={"kind": "masked_lm"})
