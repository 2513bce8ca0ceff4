"""Comma-, semicolon-, tab- and bar-separated text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Literal

from extrabert.data import limits
from extrabert.data.tables.header import TITLE_ROWS, Layout, from_grid
from extrabert.data.tables.table import SAMPLE_ROWS, NumberedRow, Table
from extrabert.errors import InputError

_SEPARATORS = "\t,;|"
_NOT_A_SPACE = re.compile(r"[^ ]|\Z")
Lines = Callable[[], Iterable[str]]


def read_delimited(name: str, lines: Iterable[str], preview: Lines, layout: Layout) -> Table:
    """`preview` gives the lines again from the start: all of a file's, and the first of a pipe's."""
    # The csv module keeps this limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.FIELD_CHARACTERS))
    head = list(islice(preview(), SAMPLE_ROWS))
    if head and (declared := re.fullmatch(r"sep=(.)\s*", head[0])):
        separator, lines = declared[1], chain(["\n"], islice(lines, 1, None))
    else:
        separator = _likeliest_separator(head, layout)
    quoted = separator != "\t" or _uses_quoting(preview)
    # A pipe's first lines may hold no quote at all, which leaves open what a later one means.
    unsure = separator == "\t" and not any('"' in line for line in preview())
    table = from_grid(name, _rows(name, lines, separator, quoted, unsure), layout, separator)
    if not quoted:
        table.note("its quote marks do not follow CSV's rules, so they were read as plain text.")
    return table


def _rows(name: str, lines: Iterable[str], separator: str, quoted: bool, unsure: bool) -> Iterator[NumberedRow]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    source: list[str] = []

    def noted() -> Iterator[str]:
        for text in lines:
            source.append(text)
            yield text

    # People type a space before a field's opening quote, which only `skipinitialspace` reads as they mean it.
    reader = csv.reader(noted(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    spaced = f"{separator} "
    line = 1
    try:
        for cells in reader:
            if unsure and (more := reader.line_num - line) and _is_whole_rows(cells, more + 1):
                raise InputError(
                    f"{name}, line {line}: a quote mark seems to join {more + 1} rows into one. Remove it, or use CSV."
                )
            if (separator + "".join(source)).count(spaced) != "\n".join(cells).count(spaced):
                cells = _with_leading_spaces(cells, "".join(source), quoted)
            source.clear()
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a field is longer than {limits.FIELD_CHARACTERS:,} characters. Shorten it, or close its quote."
        else:
            cause = 'a quote is not closed where its field ends. Close it, and write a quote inside a text as "".'
            cause += ' A backslash does not escape one: replace each \\" with "".' * ('\\"' in "".join(source))
        raise InputError(f"{name}, line {line}: {cause}") from error


def _with_leading_spaces(cells: list[str], source: str, quoted: bool) -> list[str]:
    """Give unquoted cells back the spaces that they start with, which an answer's offset counts."""
    typed, start = [], 0
    for cell in cells:
        first = next(_NOT_A_SPACE.finditer(source, start)).start()
        in_quotes = quoted and source.startswith('"', first)
        typed.append(cell if in_quotes else source[start:first] + cell)
        start = first + len(cell) + (2 + cell.count('"')) * in_quotes + 1
    return typed


def _is_whole_rows(cells: list[str], lines: int) -> bool:
    return len(cells) > 1 and [line.count("\t") for line in "\t".join(cells).split("\n")] == [len(cells) - 1] * lines


def _likeliest_separator(head: list[str], layout: Layout) -> str:
    """The one that sets the text column's name apart; failing that, the one that gives the most even rows."""

    def merit(separator: str) -> tuple[int, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(cells for cells in csv.reader(head, delimiter=separator, skipinitialspace=True) if any(cells))
        header_width = max((len(cells) for cells in rows[:TITLE_ROWS] if layout.is_header(cells)), default=0)
        evenness = max((count for width, count in Counter(map(len, rows)).items() if width > 1), default=0)
        if header_width == 1:
            # A lone column is best cut at tabs, which leaves the commas in its texts alone.
            return 1, separator == "\t"
        return min(header_width, 2), evenness / len(rows) if evenness > len(rows) / 2 else 0

    return max(_SEPARATORS, key=merit)


def _uses_quoting(preview: Lines) -> bool:
    """Tell a spreadsheet's tab-separated file from a plain one, in which a field may just begin with a quote mark."""
    spans_lines = False
    try:
        reader = csv.reader(preview(), delimiter="\t", skipinitialspace=True, strict=True)
        for records, _ in enumerate(reader, 1):
            spans_lines = reader.line_num > records
    except csv.Error:
        return not _every_line_is_a_row(preview, least_tabs=0)
    return not (spans_lines and _every_line_is_a_row(preview, least_tabs=1))


def _every_line_is_a_row(preview: Lines, least_tabs: int) -> bool:
    """Whether no line after the title has fewer tabs than is usual, as the pieces of a broken-up text would."""
    tabs = [line.count("\t") for line in preview() if line.strip()]
    usual = Counter(tabs).most_common(1)[0][0]
    return usual >= least_tabs and min(tabs[tabs.index(usual) :]) == usual
