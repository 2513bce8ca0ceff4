"""From a user's table to examples."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal

from extrabert.data.cells import as_text
from extrabert.data.formats.opening import open_table
from extrabert.data.reading import Reading
from extrabert.data.splits import Split
from extrabert.data.tables.column_names import names_labels
from extrabert.data.tables.columns import Column, choose_columns, layout_for
from extrabert.data.tables.examples import examples_of
from extrabert.data.tables.label_columns import LabelOptions
from extrabert.errors import InputError, quote_list, quoted, require, require_choice


def read(
    source: Any,
    *,
    text: Column | None = None,
    text_pair: Column | None = None,
    label: Column | Literal[False] | None = None,
    id: Column | None = None,
    labels: Collection[Any] | None = None,
    missing: Collection[Any] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    like: Reading | Mapping[str, str] | None = None,
    label_separator: str | None = None,
    format: str | None = None,
) -> Split:
    """Read a table of texts and labels. The result's `notes` say what was left out or merged.

    Args:
        source: The path of a CSV, TSV, JSON, JSON Lines, Parquet, xlsx, CoNLL, CoNLL-U or SQuAD file, or of a
            gzipped text file; an open file; a DataFrame; a `datasets.Dataset`; or a list of dicts.
        text, text_pair, label, id: A column's name, or its position from 0. Obvious columns are detected.
            `label=False` reads no labels.
        labels: The classes, spelled and ordered as the task should have them. Spellings that this lists apart stay
            apart. In a column of lists, it also names numbers by position, or rows of 0 and 1, unless it is a set.
        missing: Labels that mean "no label". Such rows are left out, as those with a blank label are.
        decimal: "." or ",", for a column of numbers such as 1,234 that leaves it open.
        encoding: Of a text file that is not in UTF-8, UTF-16 or a Windows code page.
        sheet: Of a workbook that has several.
        like: Another split's `reading`, or just its `columns`. They overrule any guess.
        label_separator: Characters that separate the labels in one cell.
        format: "conll", "conllu", "documents" or "lines", for a text file that does not show it.

    >>> eb.data.read([{"body": "Where is my parcel?", "team": "shipping"}], text="body", label="team")[0]
    Example(text='Where is my parcel?', text_pair=None, label='shipping', id=None)
    """
    require_choice("decimal mark", decimal, [None, ".", ","])
    require(
        labels is None or (isinstance(labels, Collection) and not isinstance(labels, str)),
        f"labels must list the classes, as in ['no', 'yes'], not {quoted(labels)}. To name a column, use label=.",
    )
    if label_separator is not None:
        label_separator = str(label_separator).replace("\\n", "\n").replace("\\t", "\t")
        require(not any(map(str.isalnum, label_separator)), "label_separator= takes marks such as ',', not letters.")
    like = like if isinstance(like, Reading) else Reading(like or {})
    marks = [missing] if isinstance(missing, str | int | float) else like.missing if missing is None else missing
    label_separator = like.label_separator if label_separator is None else label_separator
    layout = layout_for(text, like=[like], format=format, may_be_prose=label is False)
    with open_table(source, layout, encoding, sheet) as table:
        columns = choose_columns(table, text, text_pair, label, id, like.columns)
        sampled = len(table.header)
        split = examples_of(table, columns, LabelOptions(labels, marks, decimal, like.decimal, label_separator))
        split.reading = replace(
            split.reading,
            missing=tuple(map(as_text, marks)),
            label_separator=label_separator,
            decimal=decimal or like.decimal,
            encoding=encoding or like.encoding,
            sheet=sheet or like.sheet,
            format=format or like.format,
            label_guessed=label is None,
        )
        late = [name for name in table.header[sampled:] if names_labels(name) and columns.label is None]
        if late and label is not False:
            raise InputError(f"{table.name}: {quote_list(late)} is in none of the first records. Add it there.")
        return split
