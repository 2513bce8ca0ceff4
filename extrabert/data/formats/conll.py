"""CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence. A sentence becomes a row of lists."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

from extrabert.data.tables.table import SAMPLE_ROWS, NumberedRow, Table
from extrabert.errors import InputError, require

_CONLLU_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_TAGGED_WORD = re.compile(r"(\S+( *\t.*)?\t *|[^\t]+ )(O|[BIESLU]-\S+)")
_COMMENT = re.compile(r"#( [\w .-]+ = .*| id[ \t].*| new(doc|par)\b.*)")

Line = tuple[int, str]


def looks_like_conllu(head: Sequence[str]) -> bool:
    lines = [line.rstrip("\n") for line in head if line.strip() and not line.startswith("#")]
    return bool(lines) and lines[0].startswith(("1\t", "1-")) and bool(_CONLLU_WORD.fullmatch(lines[0]))


def looks_like_conll(head: Sequence[str]) -> bool:
    """Only BIO tags are a sure sign. A file of other tags could as well be a table without a header."""
    lines = [line.strip() for line in head if line.strip() and not _COMMENT.fullmatch(line.strip())]
    return len(lines) > 1 and bool(_TAGGED_WORD.fullmatch(lines[0])) and _mostly(map(_TAGGED_WORD.fullmatch, lines))


def read_conll(name: str, lines: Iterable[str]) -> Table:
    """The first column has the words, unless it numbers them. The last has the tags."""
    stripped = ((number, line.rstrip("\n")) for number, line in enumerate(lines, 1))
    # A word may begin with #, so only the usual forms of comment count as one.
    kept = ((n, line) for n, line in stripped if not (_COMMENT.fullmatch(line) or line.startswith("-DOCSTART-")))
    head = list(islice(kept, SAMPLE_ROWS))
    filled = [line for _, line in head if line.strip(" \t")]
    require(filled, f"{name} is empty. Give a word and its tag on each line.")
    separator = r" *\t[ \t]*" if _mostly("\t" in line.strip() for line in filled) else r"[ \t]+"

    def fields(line: str) -> list[str]:
        return re.split(separator, line.strip(" \t"))

    widths = [len(fields(line)) for line in filled]
    width = max(sorted(set(widths), reverse=True), key=widths.count)

    def rows() -> Iterator[NumberedRow]:
        for sentence in _sentences(chain(head, kept)):
            yield sentence[0][0], _columns(name, [(number, fields(line)) for number, line in sentence], width)

    firsts = [[fields(line)[0] for _, line in sentence] for sentence in _sentences(head)]
    numbered = any(all(run == [str(n + at) for at in range(len(run))] for run in firsts) for n in (0, 1))
    header = ["number", "words"] if numbered and width > 2 else ["words"]
    header += [f"column {at}" if at < width - 1 else "tags" for at in range(len(header), width)]
    return Table(name, header, rows(), roles={"text": "words"} | ({"label": "tags"} if width > 1 else {}))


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

    return Table(name, list(_CONLLU_COLUMNS), rows(), roles={"text": "form", "label": "upos"})


def _sentences(lines: Iterable[Line]) -> Iterator[list[Line]]:
    return (list(run) for filled, run in groupby(lines, key=lambda line: bool(line[1].strip())) if filled)


def _columns(name: str, words: Sequence[tuple[int, list[str]]], width: int) -> list[list[str]]:
    for number, fields in words:
        if len(fields) != width:
            raise InputError(
                f"{name}, line {number}: {len(fields)} field(s) where the other lines have {width}. "
                "Give each word its tag, on a line of its own, and put tabs between the fields."
            )
    return [list(column) for column in zip(*(fields for _, fields in words), strict=True)]


def _mostly(signs: Iterable[object]) -> bool:
    found = list(map(bool, signs))
    return sum(found) > 0.8 * len(found)
