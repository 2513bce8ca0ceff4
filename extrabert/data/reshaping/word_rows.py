"""A table with a word in each row. Each sentence becomes one row of lists, as in CoNLL."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, pairwise

from extrabert.data.cells import alphanumeric, as_text, is_blank, is_list
from extrabert.data.labels import ENTITY_TAG, mostly_entity_tags
from extrabert.data.tables.column_names import SENTENCE_IDS, TEXTS, WORDS
from extrabert.data.tables.table import SAMPLE_ROWS, NumberedRow, Table
from extrabert.errors import require


def as_sentences(table: Table) -> Table:
    """Any other table stays as it is. The signs are entity tags, or columns named for sentences and words."""
    if len(table.sample) < 2 or table.is_one_task or any(map(is_list, table.sample[0][1])):
        return table
    values = {at: list(map(as_text, table.filled(at))) for at in range(table.width)}
    names = {at: alphanumeric(table.name_of(at)) for at in values}
    short = [at for at in values if values[at] and _average_words(values[at]) < 1.2]
    tags = [at for at in values if "O" in values[at] and mostly_entity_tags(Counter(values[at]))]
    named = [at for at in values if re.fullmatch(SENTENCE_IDS, names[at]) and _has_runs(table, at)]
    marks = [at for at in values if at in named or (tags and at not in tags and _is_one_run_each(table, at))]
    words = [at for at in short if at not in (*tags, *marks)]
    words = [at for at in words if re.fullmatch(f"{WORDS}|{TEXTS}", names[at])] or (
        [at for at in words if not all(map(str.isdecimal, values[at]))] if tags else []
    )
    has_prose = any(_average_words(values[at]) > 3 for at in values if values[at])
    if not words or not (tags or (named and not has_prose)):
        return table

    header = table.header
    if header and tags and ENTITY_TAG.fullmatch(header[tags[-1]]):
        # There is no header, and the first word was taken for one.
        rows = chain([(table.header_number or 0, list(header))], table.rows)
        return as_sentences(replace(table, header=[f"column {at}" for at in values], rows=rows, header_number=None))
    roles = {"text": header[words[0]]} | ({"label": header[tags[-1]]} if tags else {}) if header else {}
    others = [at for at in short if at not in (words[0], *marks)]
    if header and not tags and len(others) == 1:
        roles["label"] = header[others[0]]
    table.note("it has a word in each row, so its rows were joined into sentences.")
    sentences = _sentences(table, words[0], marks)
    return replace(table, rows=sentences, roles=roles, is_one_task="label" in roles, types=[])


def _sentences(table: Table, word: int, marks: list[int]) -> Iterator[NumberedRow]:
    """A sentence ends where a column of `marks` gets a new value or, without such columns, at an empty row."""
    usual_step = min(after[0] - before[0] for before, after in pairwise(table.sample))
    sentence, current, last_number, without_word = 0, dict.fromkeys(marks, ""), 0, 0

    def sentence_of(row: NumberedRow) -> int:
        nonlocal sentence, last_number
        number, cells = row
        new = {at: value for at in marks if (value := as_text(cells[at])) not in ("", current[at])}
        current.update(new)
        sentence += bool(new) if marks else number - last_number > usual_step
        last_number = number
        return sentence

    filled = (row for row in table.rows if not all(map(is_blank, row[1])))
    count, words = 0, []
    for _, run in groupby(filled, key=sentence_of):
        every = list(run)
        words = [cells for _, cells in every if not is_blank(cells[word])]
        without_word, count = without_word + len(every) - len(words), count + 1
        columns = ([None if is_blank(cells[at]) else cells[at] for cells in words] for at in range(len(every[0][1])))
        yield every[0][0], [every[0][1][at] if at in marks else column for at, column in enumerate(columns)]
    is_one_sentence = len(words) < SAMPLE_ROWS and "." not in [cells[word] for cells in words[:-1]]
    require(
        count > 1 or is_one_sentence,
        f"{table.name} has a word in each row, but nothing shows where a sentence ends. Add a column called "
        "sentence_id, or leave an empty row after each sentence.",
    )
    if without_word:
        table.note(f"left out {without_word:,} row(s) with no word.")


def _average_words(values: list[str]) -> float:
    return sum(len(value.split()) for value in values) / len(values)


def _runs(table: Table, at: int) -> list[str]:
    return [value for value, _ in groupby(map(as_text, table.filled(at)))]


def _has_runs(table: Table, at: int) -> bool:
    """Whether its values hold for several rows each, from the first row on. A blank carries on the value above."""
    return not is_blank(table.sample[0][1][at]) and len(_runs(table, at)) <= len(table.sample) / 2


def _is_one_run_each(table: Table, at: int) -> bool:
    runs = _runs(table, at)
    return _has_runs(table, at) and len(runs) == len(set(runs)) > 1
