"""A table with a word in each row. Each sentence becomes one row of lists, as in CoNLL."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from statistics import fmean

from extrabert.data.cells import alphanumeric, as_text, is_blank, is_list
from extrabert.data.labels import ENTITY_TAG, mostly_entity_tags
from extrabert.data.tables.column_names import SENTENCE_IDS, TEXTS, WORDS
from extrabert.data.tables.table import SAMPLE_ROWS, NumberedRow, Table
from extrabert.errors import require

# In UTF-8, and on average. A sentence in a script without spaces has more.
_BYTES_OF_A_WORD = 20


@dataclass(frozen=True)
class _Layout:
    """The columns' positions.

    Attributes:
        marks: A new value in one of these begins a sentence.
        ends_at_gaps: So does an empty row, unless a column is named for the sentences.
    """

    word: int
    tags: list[int]
    marks: list[int]
    ends_at_gaps: bool


def has_a_word_in_each_row(table: Table) -> bool:
    return _layout(table) is not None


def as_sentences(table: Table) -> Table:
    """Any other table stays as it is."""
    if (layout := _layout(table)) is None:
        return table
    header = table.header
    if header and layout.tags and ENTITY_TAG.fullmatch(header[layout.tags[-1]]):
        # There is no header, and the first word was taken for one.
        rows = chain([(table.header_number or 0, list(header))], table.rows)
        return as_sentences(replace(table, header=[f"column {at}" for at in range(len(header))], rows=rows))

    # Such a column, as of a sentence's id, intent or split, keeps its one value.
    sample = list(_sentences(table, layout, table.sample))
    others = [at for at in range(table.width) if at not in (layout.word, *layout.tags)]
    whole = [at for at in others if all(len({as_text(row[1][at]) for row in rows} - {""}) < 2 for rows in sample)]
    labels = layout.tags or [at for at in others if at not in whole]
    roles = {"text": header[layout.word]} if header else {}
    if header and (layout.tags or len(labels) == 1):
        roles["label"] = header[labels[-1]]
    table.note("it has a word in each row, so its rows were joined into sentences.")
    return replace(table, rows=_joined(table, layout, whole), roles=roles, is_one_task="label" in roles, types=[])


def _layout(table: Table) -> _Layout | None:
    """The signs are entity tags beside single words; or a column named for words, and something that ends sentences."""
    if len(table.sample) < 2 or table.is_one_task or any(map(is_list, table.sample[0][1])):
        return None
    values = {at: own for at in range(table.width) if (own := list(map(as_text, table.filled(at))))}
    names = {at: alphanumeric(table.name_of(at)) for at in values}
    tags = [at for at in values if "O" in values[at] and mostly_entity_tags(Counter(values[at]))]
    numbered = [at for at in values if re.fullmatch(SENTENCE_IDS, names[at]) and re.search(r"\d", values[at][0])]
    numbered = [at for at in numbered if _has_runs(table, at)]
    marks = numbered + [at for at in values if tags and at not in (*tags, *numbered) and _is_one_run_each(table, at)]
    single = [at for at in values if at not in (*tags, *marks) and _are_single_words(values[at])]
    words = [at for at in single if re.fullmatch(WORDS, names[at])]
    has_prose = any(fmean(len(value.split()) for value in own) > 3 for own in values.values())
    if tags and not words and not has_prose:
        words = [at for at in single if re.fullmatch(TEXTS, names[at])]
        words = words or [at for at in single if not all(map(str.isdecimal, values[at]))]
    if not words:
        return None
    layout = _Layout(words[0], tags, marks, ends_at_gaps=not numbered)
    # A list of words with their classes may have empty rows too, but no punctuation among its words.
    has_gaps = "." in values[words[0]] and len(list(_sentences(table, layout, table.sample))) > 1
    return layout if tags or (not has_prose and (numbered or has_gaps)) else None


def _sentences(table: Table, layout: _Layout, rows: Iterable[NumberedRow]) -> Iterator[list[NumberedRow]]:
    usual_step = min(after[0] - before[0] for before, after in pairwise(table.sample))
    sentence, current, last_number = 0, dict.fromkeys(layout.marks, ""), 0

    def sentence_of(row: NumberedRow) -> int:
        nonlocal sentence, last_number
        number, cells = row
        new = {at: value for at in layout.marks if (value := as_text(cells[at])) not in ("", current[at])}
        current.update(new)
        sentence += bool(new) or (layout.ends_at_gaps and number - last_number > usual_step)
        last_number = number
        return sentence

    filled = (row for row in rows if not all(map(is_blank, row[1])))
    return (list(run) for _, run in groupby(filled, key=sentence_of))


def _joined(table: Table, layout: _Layout, whole: list[int]) -> Iterator[NumberedRow]:
    count, without_word, words = 0, 0, []
    for rows in _sentences(table, layout, table.rows):
        words = [cells for _, cells in rows if not is_blank(cells[layout.word])]
        count, without_word = count + 1, without_word + len(rows) - len(words)
        number, first = rows[0]
        columns = ([None if is_blank(cells[at]) else cells[at] for cells in words] for at in range(len(first)))
        yield number, [first[at] if at in whole else column for at, column in enumerate(columns)]
    is_one_sentence = len(words) < SAMPLE_ROWS and "." not in [cells[layout.word] for cells in words[:-1]]
    require(
        count > 1 or is_one_sentence,
        f"{table.name} has a word in each row, but nothing shows where a sentence ends. Add a column called "
        "sentence_id, or leave an empty row after each sentence.",
    )
    if without_word:
        table.note(f"left out {without_word:,} row(s) with no word.")


def _are_single_words(values: list[str]) -> bool:
    is_short = fmean(len(value.encode(errors="replace")) for value in values) <= _BYTES_OF_A_WORD
    return is_short and sum(len(value.split()) > 1 for value in values) < len(values) / 5


def _runs(table: Table, at: int) -> list[str]:
    return [value for value, _ in groupby(map(as_text, table.filled(at)))]


def _has_runs(table: Table, at: int) -> bool:
    """Whether its values hold for several rows each, from the first row on. A blank carries on the value above."""
    return not is_blank(table.sample[0][1][at]) and len(_runs(table, at)) <= len(table.sample) / 2


def _is_one_run_each(table: Table, at: int) -> bool:
    runs = _runs(table, at)
    return _has_runs(table, at) and len(runs) == len(set(runs)) > 1
