"""From a user's table to examples."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, cast

from extrabert.data.reading import ColumnNames, Reading
from extrabert.data.request import Request, read_requests
from extrabert.data.splits import Split, Splits
from extrabert.data.tables.columns import Column, OneOrMore, as_several
from extrabert.errors import InputError, require, require_choice

Labels = OneOrMore | Mapping[str, OneOrMore]


def read(
    source: Any,
    *,
    text: OneOrMore | None = None,
    text_pair: Column | None = None,
    label: OneOrMore | Literal[False] | None = None,
    id: Column | None = None,
    labels: Collection[Any] | None = None,
    missing: Collection[Any] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    like: Reading | ColumnNames | None = None,
    label_separator: str | None = None,
    format: str | None = None,
) -> Split:
    """Read a table of texts and labels. The result's `notes` say what was left out or merged.

    Args:
        source: The path of a file in any of the manual's formats, such as CSV, JSON Lines, Parquet, xlsx or CoNLL, or
            of a folder with a folder for each class; an open file; a DataFrame; a `datasets.Dataset`; or a list of
            dicts.
        text, text_pair, label, id: A column's name, or its position from 0. Obvious columns are detected.
            `label=False` reads no labels. Several columns for `text` are joined with line breaks. Several for
            `label` each hold a 0 or 1, and make one multi-label task.
        labels: The classes, spelled and ordered as the task should have them. Spellings that this lists apart stay
            apart. In a column of lists, it also names numbers by position, or rows of 0 and 1, unless it is a set.
        missing: Labels that mean "no label". Such rows are left out, as those with a blank label are.
        decimal: "." or ",", for a column of numbers such as 1,234 that leaves it open.
        encoding: Of a text file that is not in UTF-8, UTF-16 or a Windows code page.
        sheet: Of a workbook that has several.
        like: Another split's `reading`, or just its `columns`. They overrule any guess.
        label_separator: Characters that separate the labels in one cell, or "" if each cell is one label.
        format: "conll", "conllu", "documents" or "lines", for a text file that does not show it.

    >>> eb.data.read([{"body": "Where is my parcel?", "team": "shipping"}], text="body", label="team")[0]
    Example(text='Where is my parcel?', text_pair=None, label='shipping', id=None)
    """
    request = Request(
        text=text,
        text_pair=text_pair,
        label=label,
        id=id,
        labels=labels,
        missing=missing,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        like=like,
        label_separator=label_separator,
        format=format,
    )
    return cast(Split, read_requests(source, {"": request})[""].train)


def read_tasks(
    source: Any,
    *,
    label: Labels | None = None,
    split: Column | Literal[False] | None = None,
    like: Mapping[str, Splits] | None = None,
    **options: Any,
) -> dict[str, Splits]:
    """Read one table as a task for each label column. A blank cell leaves its row out of that task alone.

    Args:
        label: A list of columns, each a task of its name. Or a dict from each task's name to its column, or to its
            list of 0/1 columns.
        split: A column that says "train", "dev" or "test". One with a usual name is detected, unless this is False.
            Without one, all rows are in `train`.
        like: An earlier result. This table is read for the same tasks, in the same way.
        options: As for `read`. Give `labels`, `missing`, `decimal` or `label_separator` as a dict to set it by task.
            One `label_separator` for all applies to the columns in which it occurs.

    >>> table = {"body": ["Where is it?", "Paid, thanks!"], "team": ["shipping", "billing"], "stars": [2, 5]}
    >>> data = eb.data.read_tasks(table, text="body", label=["team", "stars"])
    >>> list(data), data["stars"].train[1].label
    (['team', 'stars'], 5)
    """
    columns: Mapping[str, OneOrMore | None] = dict.fromkeys(like or [""]) if label is None else by_task(label, source)
    for option in options:
        require_choice("option", option, [*_FOR_THE_TABLE, *_BY_TASK])
    own = options_by_task(options, columns)

    def request(name: str) -> Request:
        shared = len(columns) > 1 and isinstance(options.get("label_separator"), str)
        related = getattr(like[name].train, "reading", Reading()) if like and name in like else None
        # A guess could give two tasks the same column.
        column = related.columns.get("label") if related and columns[name] is None else columns[name]
        return Request(**own[name], label=column, split=split, like=related, separator_is_shared=shared, to_train=True)

    data = read_requests(source, {name: request(name) for name in columns})
    if "" not in data or label is not None:
        return data
    found = cast(Split, data[""].train)
    names = found.reading.names("label")
    require(names, " ".join([*found.notes, "No column holds labels. Name them with label=."]))
    return {names[0] if len(names) == 1 else "labels": data[""]}


_FOR_THE_TABLE = ("text", "text_pair", "id", "encoding", "sheet", "format")
_BY_TASK = ("labels", "missing", "decimal", "label_separator")


def by_task(label: Labels, source: Any) -> dict[str, OneOrMore]:
    """Each task's name, and its column or columns."""
    pairs = list(label.items()) if isinstance(label, Mapping) else [(task_name(c), c) for c in as_several(label)]
    require(pairs and label is not False, "label= must name at least one column. For texts without labels, use read.")
    names: Sequence[str] = [name for name, _ in pairs]
    for name, column in pairs:
        if not isinstance(label, Mapping) and not isinstance(column, str | int):
            raise InputError(f"A task of several 0/1 columns needs a name, as in label={{'topics': {column!r}}}.")
        file = source if isinstance(source, str | os.PathLike) else "the table"
        require(names.count(name) == 1, f"{file}: the column {name!r} is given twice for label=. Give it once.")
    return dict(pairs)


def options_by_task(options: Mapping[str, Any], tasks: Collection[str]) -> dict[str, dict[str, Any]]:
    """An option that is a dict applies to the tasks that it names, and any other to all."""
    own: dict[str, dict[str, Any]] = {name: {} for name in tasks}
    for option, value in options.items():
        is_by_task = option in _BY_TASK and isinstance(value, Mapping)
        for name, its_value in value.items() if is_by_task else dict.fromkeys(tasks, value).items():
            require_choice(f"task in {option}", name, tasks)
            own[name][option] = its_value
    return own


def task_name(column: Column) -> str:
    return f"column_{column}" if isinstance(column, int) else str(column)
