"""Which form a table's labels have, judged from its first rows."""

from collections.abc import Mapping

from extrabert.data.cells import is_list
from extrabert.data.tables.column_names import PASSAGES, are_yes_or_no, holds_negatives
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.answers import Answers, is_answer
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions
from extrabert.data.tables.label_forms.entities import Entities
from extrabert.data.tables.label_forms.indicators import Indicators
from extrabert.data.tables.label_forms.lists import LabelLists, has_choices
from extrabert.data.tables.label_forms.negatives import Negatives
from extrabert.data.tables.label_forms.single import SingleLabels
from extrabert.data.tables.literals import are_lists, parse_literal
from extrabert.data.tables.spans import hold_spans
from extrabert.data.tables.table import Table


def label_form(table: Table, columns: Columns, options: LabelOptions) -> type[LabelColumn]:
    if columns.text_pair is not None and columns.label and all(holds_negatives(table, at) for at in columns.label):
        return Negatives
    if len(columns.label) > 1:
        return Indicators
    cells = table.filled(columns.label[0]) if columns.label else []
    if columns.text_pair is None and hold_spans(cells):
        return Entities
    values = list(map(parse_literal, cells))
    has_passages = columns.plain_name(table, "text_pair") in PASSAGES
    has_passages &= bool(columns.label) or columns.plain_name(table, "text") != "query"
    named_as_answers = has_passages and columns.plain_name(table, "label") in ("", "answer", "answers")
    if (named_as_answers and not are_yes_or_no(cells)) or any(map(is_answer, values)):
        return Answers
    if any(map(has_choices, values)):
        return LabelLists
    if values and all(isinstance(value, Mapping) for value in values):
        return Indicators
    has_lists = any(map(is_list, values)) if columns.has_words else are_lists(cells)
    return LabelLists if has_lists or (options.separator and not options.separator_is_shared) else SingleLabels
