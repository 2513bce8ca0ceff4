"""Examples whose texts are lists of words, or whose labels are lists or answers."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from extrabert.data import labels as label_spellings
from extrabert.data.column_names import PASSAGES, are_yes_or_no
from extrabert.data.columns import Columns, text_cell
from extrabert.data.example import Example
from extrabert.data.label_lists import name_labels
from extrabert.data.spare_rows import wanted_rows
from extrabert.data.splits import Split
from extrabert.data.table import ABSENT, Table, as_text, bare, fold, is_blank, is_list
from extrabert.data.written_lists import are_lists, unwritten
from extrabert.errors import InputError, quoted, require


def is_structured(table: Table, columns: Columns) -> bool:
    return _holds_answers(table, columns) or columns.has_words or are_lists(table.filled(columns.label))


def _holds_answers(table: Table, columns: Columns) -> bool:
    names = {role: bare(name) for role, name in columns.names(table).items()}
    named = names.get("text_pair") in PASSAGES and names.get("label", "answer") in ("answer", "answers")
    named = named and not are_yes_or_no(table.filled(columns.label))
    return named or any(_is_answer(unwritten(cell)) for cell in table.filled(columns.label))


def structured_examples(
    table: Table, columns: Columns, labels: Collection[Any] | None, missing: Collection[Any], separator: str | None
) -> Split:
    answers, has_words = _holds_answers(table, columns), columns.has_words
    several = bool(separator) or any(is_list(unwritten(cell)) for cell in table.filled(columns.label))
    starts = [at for at, name in enumerate(table.header) if bare(name) == "answerstart"]
    flags = [at for at, name in enumerate(table.header) if bare(name) == "isimpossible"]
    unlabelled = set(map(label_spellings.label_key, missing))
    examples, numbers, passages, says_impossible = list[Example](), list[int](), dict[str, str](), False
    for number, cells in table.rows:
        numbers.append(number)
        place = table.place(number)
        label = None if columns.label is None else _plain(cells[columns.label])
        blank = is_blank(label) and not (answers or several)
        if blank or (isinstance(label, str) and label_spellings.label_key(label) in unlabelled):
            label = None
        if label is not None and answers:
            label = _as_answers(label, [cells[at] for at in starts])
            says_impossible |= any(fold(as_text(cells[at])) in ("true", "1") for at in flags)
        elif separator and label == "-" and "-" not in map(as_text, () if labels is None else labels):
            label = []
        elif label is not None:
            label = _as_list(place, unwritten(label), separator) if several else [as_text(label)]
        text = _plain(unwritten(cells[columns.text]) if has_words else cells[columns.text])
        if is_list(text):
            require(not any(map(is_list, text)), f"{place}: the text is {quoted(text)}. Give a flat list of words.")
            text = [word if isinstance(word, str) else as_text(word) for word in text]
        else:
            text = text_cell(table, number, text)
        second = None if columns.text_pair is None else cells[columns.text_pair]
        if columns.text_pair is not None:
            second = text_cell(table, number, second, as_is=answers)
            second = passages.setdefault(second, second)
        id = None if columns.id is None else as_text(cells[columns.id]) or None
        examples.append(Example(text, second, label, id, origin=f"{place} (id {id})" if answers and id else place))

    if answers:
        table.task["kind"] = "question_answering"
    # A column that is empty throughout holds no labels: that is how test sets hide their answers.
    if not says_impossible and all(_is_empty(example.label) for example in examples):
        examples = [replace(example, label=None) for example in examples]

    def is_total(index: int) -> bool:
        row = examples[index]
        return bool(separator) and label_spellings.is_total(row.text, "".join(map(str, row.label)))

    kept, has_label = examples, [example.label is not None for example in examples]
    # Without labels the rows are for prediction, where each must keep its place.
    if any(has_label):
        has_text = (_has_text(example, answers) for example in examples)
        kept = list(compress(examples, wanted_rows(table, numbers, has_label, has_text, is_total)))
    if not answers and kept[0].label is not None:
        name_labels(table, kept, labels, are_tags=has_words and several)
        kept = kept if several else [replace(example, label=example.label[0]) for example in kept]
    return Split(kept, len(examples) - len(kept), table.notes, columns.names(table), table.task)


def _has_text(example: Example, is_question: bool) -> bool:
    """Without a passage or an answer, a row such as a sheet's "Total" is no question."""
    texts = example.texts[1:] if is_question and example.is_pair and _is_empty(example.label) else example.texts
    return bool("".join(texts).strip())


def _is_empty(label: Any) -> bool:
    return not (label.get("text", label) if isinstance(label, Mapping) else label)


def _plain(cell: Any) -> Any:
    """An empty string is an empty list of labels. Only null means that the row has none."""
    if isinstance(cell, Mapping):
        return {key: _plain(part) for key, part in cell.items()}
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return None if cell is ABSENT or (is_blank(cell) and not isinstance(cell, str)) else cell


def _as_answers(cell: Any, starts: Sequence[Any]) -> Any:
    """A cell such as "[1]" is an answer's text, unless it spells a whole answer or none."""
    if isinstance(cell, str | int | float):
        if (
            (written := unwritten(cell)) == []
            or _is_answer(written)
            or (is_list(written) and isinstance(written[0], str))
        ):
            return written
        cell = cell if isinstance(cell, str) else as_text(cell)
        if starts and not is_blank(starts[0]) and not is_blank(cell):
            return [{"text": cell, "answer_start": starts[0]}]
    return cell


def _is_answer(cell: Any) -> bool:
    first = cell[0] if is_list(cell) and len(cell) else cell
    return isinstance(first, Mapping) and "text" in first


def _as_list(place: str, label: Any, separator: str | None) -> list[str]:
    if isinstance(label, str) and separator:
        label = [part for part in re.split(f"[{re.escape(separator)}]", label) if part.strip()]
    elif not is_list(label):
        # A spreadsheet turns 4,27 into a number, and 4,20 into the same number as 4,2.
        require(
            not (isinstance(label, float) and not label.is_integer()),
            f"{place}: the labels were saved as the number {label}. Format that column as text, and type them again.",
        )
        label = [] if is_blank(label) else [label]
    if any(is_list(part) or isinstance(part, Mapping) or is_blank(part) for part in label):
        raise InputError(f"{place}: the label is {quoted(label)}. Give a flat list of names or numbers.")
    return list(map(as_text, label))
