"""CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence. A sentence becomes a row of lists."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

from extrabert.data.cells import alphanumeric
from extrabert.data.labels import looks_numeric
from extrabert.data.tables.column_names import SENTENCE_IDS, TEXTS, WORDS
from extrabert.data.tables.table import LAYOUTS_READ, NumberedRow, Table
from extrabert.errors import InputError, require

_CONLLU_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_TAGGED_WORD = re.compile(r"(\S+( *\t.*)?\t *|[^\t]+ )(O|[BIMESLU]-\S+)")
_TAG = re.compile(r"O|[BIMESLU]-\S+")
_COMMENT = re.compile(r"#( [\w .-]+ = .*| id[ \t].*| new(doc|par)\b.*)")

Line = tuple[int, str]
# Enough to meet some entities, even where they are rare.
_LINES_JUDGED = 5000


def looks_like_conllu(head: Sequence[str]) -> bool:
    lines = [line.rstrip("\n") for line in head if line.strip() and not line.startswith("#")]
    return bool(lines) and lines[0].startswith(("1\t", "1-")) and bool(_CONLLU_WORD.fullmatch(lines[0]))


def looks_like_conll(head: Sequence[str]) -> bool:
    """Only the tag O, for a word outside all entities, is a sure sign. Other tags could be a table's labels."""
    lines = [line.strip() for line in head if line.strip() and not _is_remark(line.strip())]
    if len(lines) > 1 and _TAGGED_WORD.fullmatch(lines[0]) and _mostly(map(_TAGGED_WORD.fullmatch, lines)):
        return True
    # The tags may have no prefix, or other columns may follow them.
    rows = [line.split() for line in lines]
    has_sentences = any(not line.strip() for line in "".join(head).strip().split("\n"))
    if not (has_sentences and len(rows[0] if rows else ()) > 1 and _mostly(len(row) == len(rows[0]) for row in rows)):
        return False
    columns = [Counter(row[at] for row in rows if at < len(row)) for at in range(1, len(rows[0]))]
    has_header = re.fullmatch(f"{WORDS}|{TEXTS}|{SENTENCE_IDS}", alphanumeric(rows[0][0])) and "O" not in rows[0]
    return not has_header and any(column["O"] > len(rows) / 3 for column in columns)


def read_conll(name: str, lines: Iterable[str]) -> Table:
    """The first column has the words, unless it numbers them."""
    stripped = ((number, line.rstrip("\n")) for number, line in enumerate(lines, 1))
    # A word may begin with #, so only the usual forms of comment count as one.
    kept = ((n, line) for n, line in stripped if not (_COMMENT.fullmatch(line) or line.startswith("-DOCSTART-")))
    head = list(islice(kept, _LINES_JUDGED))
    require(any(line.strip() for _, line in head), f"{name} is empty. Give a word and its tag on each line.")
    grid, notes = _Grid(name, head), list[str]()

    def rows() -> Iterator[NumberedRow]:
        for sentence in _sentences(chain(head, kept)):
            if words := [fields for number, line in sentence if (fields := grid.word(number, line))]:
                yield sentence[0][0], [list(column) for column in zip(*words, strict=True)]
        if odd := grid.odd_lines:
            notes.append(
                f"{name}: {len(odd):,} line(s) lack the usual {grid.width} fields, first line {odd[0]}. Of each, took "
                "the word and the tag that it has."
            )

    header = [f"column {at}" for at in range(grid.width)]
    header[0], header[grid.tag_column], header[grid.word_column] = "number", "tags", "words"
    if grid.tag_column < grid.width - 1:
        notes.append(f"{name}: took column {grid.tag_column} as the tags. For another, give its position with label=.")
    roles = {"text": "words"} | ({"label": "tags"} if grid.width > 1 else {})
    return Table(name, header, rows(), notes=notes, roles=roles, is_one_task=True)


class _Grid:
    """The columns that most of a file's first lines have, and how to read a line that has others."""

    def __init__(self, name: str, head: Sequence[Line]) -> None:
        filled = [line for _, line in head if line.strip(" \t")]
        self.separator = r" *\t[ \t]*" if _mostly("\t" in line.strip() for line in filled) else r"[ \t]+"
        numbered = _mostly(looks_numeric(self._fields(line)[0]) for line in filled if not line.startswith("#"))
        rows = [self._fields(line) for line in filled if not (numbered and line.startswith("#"))] or [[""]]
        widths = Counter(map(len, rows))
        self.width = max(widths, key=lambda width: (widths[width], width))
        self.word_column = int(numbered and self.width > 2)
        regular = [row for row in rows if len(row) == self.width]
        if len(rows) - len(regular) > max(1, len(rows) / 5):
            counts = ((number, len(self._fields(line))) for number, line in head if line.strip())
            raise _wrong_width(name, *next(count for count in counts if count[1] != self.width), self.width)
        self.tag_column = _tag_column(regular, self.word_column)
        self.tags = {row[self.tag_column] for row in regular}
        self.odd_lines: list[int] = []

    def word(self, number: int, line: str) -> list[str | None] | None:
        """A field for each column, with None for what is not known. None for a line without a word."""
        fields = self._fields(line)
        if self.word_column and line.startswith("#"):
            return None
        if len(fields) == self.width:
            return [*fields]
        self.odd_lines.append(number)
        from_end = self.width - self.tag_column
        last = fields[-from_end] if len(fields) >= from_end else ""
        tag = last if self.width > 1 and (last in self.tags or _TAG.fullmatch(last)) else None
        lacks_word = line[0] in " \t" and tag and len(fields) < self.width
        if lacks_word or len(fields) <= self.word_column or (_is_remark(line) and not tag):
            return None
        found: list[str | None] = [None] * self.width
        found[self.tag_column] = tag if len(fields) > 1 + self.word_column else None
        # Where spaces separate the fields, the spare ones are more likely a word such as "New York".
        spare = 0 if "\t" in line else max(0, len(fields) - self.width)
        found[self.word_column] = " ".join(fields[self.word_column : self.word_column + 1 + spare])
        return found

    def _fields(self, line: str) -> list[str]:
        return re.split(self.separator, line.strip(" \t"))


def _tag_column(rows: Sequence[Sequence[str]], word_column: int) -> int:
    """The last column of entity tags, or else the last of all. One that adds no type only has nested entities."""
    chosen, known_types = len(rows[0]) - 1, None
    for at in range(word_column + 1, len(rows[0])):
        tags = [row[at] for row in rows]
        if _mostly(map(_TAG.fullmatch, tags)) or tags.count("O") > len(tags) / 3:
            types = {tag.partition("-")[2] or tag for tag in tags} - {"O"}
            if known_types is None or not types <= known_types:
                chosen, known_types = at, types
    return chosen


def _is_remark(line: str) -> bool:
    return bool(_COMMENT.fullmatch(line) or (re.match(r"#\s", line) and not _TAGGED_WORD.fullmatch(line)))


def read_conllu(name: str, lines: Iterable[str]) -> Table:
    """The tags are the universal parts of speech. Ranges such as 1-2 and empty nodes such as 8.1 are no words."""

    def rows() -> Iterator[NumberedRow]:
        for sentence in _sentences((number, line.rstrip("\n")) for number, line in enumerate(lines, 1)):
            words = [(n, line.rstrip(" \t").split("\t")) for n, line in sentence if not re.match(r"#|\d+[-.]", line)]
            ids = [found[1] for _, line in sentence if (found := re.match(r"#\s*sent_id\s*=(.*)", line))]
            if words:
                _, forms, lemmas, tags, *rest = _columns(name, words, len(_CONLLU_COLUMNS))
                untagged = set(tags) == {"_"}
                yield words[0][0], [ids[0].strip() if ids else None, forms, lemmas, None if untagged else tags, *rest]

    return Table(name, list(_CONLLU_COLUMNS), rows(), roles={"text": "form", "label": "upos"}, is_one_task=True)


def _sentences(lines: Iterable[Line]) -> Iterator[list[Line]]:
    return (list(run) for filled, run in groupby(lines, key=lambda line: bool(line[1].strip())) if filled)


def _columns(name: str, words: Sequence[tuple[int, list[str]]], width: int) -> list[list[str]]:
    for number, fields in words:
        if len(fields) != width:
            raise _wrong_width(name, number, len(fields), width)
    return [list(column) for column in zip(*(fields for _, fields in words), strict=True)]


def _wrong_width(name: str, number: int, fields: int, width: int) -> InputError:
    return InputError(
        f"{name}, line {number}: {fields} field(s) where the other lines have {width}. "
        f"Give each word its tag, on a line of its own, and put tabs between the fields. {LAYOUTS_READ}"
    )


def _mostly(signs: Iterable[object]) -> bool:
    found = list(map(bool, signs))
    return sum(found) > 0.8 * len(found)
