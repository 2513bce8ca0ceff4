"""A folder for each class, with a text file for each example. They may lie in folders such as `train` and `test`."""

import io
import re
from pathlib import PurePosixPath

from extrabert.data.formats.archives import Members
from extrabert.data.formats.text import decoded, detect_encoding
from extrabert.data.tables.column_names import PARTS
from extrabert.data.tables.table import Table

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".eml")
_WITHOUT_LABELS = re.compile("unsup(ervised)?|unlabell?ed", re.I)


def read_class_folders(name: str, members: Members, encoding: str | None) -> Table | None:
    """None unless at least two folders hold text files."""
    texts = [path for path in members if path.suffix.lower() in _TEXT_SUFFIXES or path.suffix[1:].isdecimal()]
    # An archive often has one folder around all the rest, and a README beside it.
    depth = 0
    while len(folders := {path.parts[depth] for path in texts if len(path.parts) > depth + 1}) == 1:
        depth += 1
    has_parts = all(_last_word(folder) in PARTS for folder in folders)
    has_parts &= any(len(path.parts) > depth + 2 for path in texts)
    depth += has_parts
    examples = [path for path in texts if len(path.parts) > depth + 1]
    if len({path.parts[depth] for path in examples}) < 2:
        return None

    def cells(path: PurePosixPath) -> list[str]:
        content = members[path]()
        text = "".join(decoded(f"{name}/{path}", io.BytesIO(content), encoding or detect_encoding(content)))
        label = "" if _WITHOUT_LABELS.fullmatch(path.parts[depth]) else path.parts[depth]
        return [str(path), text, label, *map(_last_word, path.parts[depth - has_parts : depth])]

    header = ["id", "text", "label", *["split"] * has_parts]
    table = Table(name, header, enumerate(map(cells, examples), 1), "file")
    if others := sorted(members.keys() - set(examples)):
        table.note(f"did not read {len(others):,} file(s) such as {str(others[0])!r}: no text in a class's folder.")
    return table


def _last_word(folder: str) -> str:
    """As in `20news-bydate-train`."""
    return re.split(r"[\W_]", folder.lower())[-1]
