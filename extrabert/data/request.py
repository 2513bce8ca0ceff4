"""What to read from a table for one task."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from extrabert.data.cells import as_text
from extrabert.data.example import unknown_labels
from extrabert.data.formats.opening import open_table
from extrabert.data.reading import ColumnNames, Reading
from extrabert.data.reshaping import prodigy
from extrabert.data.splits import Split, Splits
from extrabert.data.tables.column_names import names_labels
from extrabert.data.tables.columns import Column, OneOrMore, as_several, choose_columns, layout_for
from extrabert.data.tables.examples import examples_of
from extrabert.data.tables.label_forms.base import LabelOptions
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, quoted, require, require_choice


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `read`, and four more.

    Attributes:
        split: As for `read_tasks`.
        likely_label: The label column if the table has it, and neither `label` nor `like` names one.
        separator_is_shared: `label_separator` was given for several columns, and applies to those that have it.
        to_train: Refuse a label column from which nothing can be learnt.
    """

    text: OneOrMore | None = None
    text_pair: Column | None = None
    label: OneOrMore | Literal[False] | None = None
    id: Column | None = None
    labels: Collection[Any] | None = None
    missing: Collection[Any] | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    like: Reading | ColumnNames | None = None
    label_separator: str | None = None
    format: str | None = None
    split: Column | Literal[False] | None = False
    likely_label: str | None = None
    separator_is_shared: bool = False
    to_train: bool = False

    def __post_init__(self) -> None:
        require_choice("decimal mark", self.decimal, [None, ".", ","])
        labels = self.labels
        require(
            labels is None or (isinstance(labels, Collection) and not isinstance(labels, str)),
            f"labels must list the classes, as in ['no', 'yes'], not {quoted(labels)}. To name a column, use label=.",
        )
        require(
            not any(isinstance(option, Mapping) for option in (self.label, self.missing)),
            "label= and missing= take no dict for a single task. For several tasks, use read_tasks.",
        )
        require(
            not any(map(str.isalnum, self._separator or "")), "label_separator= takes marks such as ',', not letters."
        )

    @property
    def related(self) -> Reading:
        return self.like if isinstance(self.like, Reading) else Reading(self.like or {})

    @property
    def opening(self) -> tuple[Any, ...]:
        """Requests for which this is equal can share one reading of their file."""
        related = self.related
        return self.text, self.encoding, self.sheet, self.format, self.label is False, related.sheet, related.format

    def read(self, table: Table) -> Splits:
        like = self.related
        marks = like.missing if self.missing is None else self.missing
        marks = [marks] if isinstance(marks, str | int | float) else marks
        separator = like.label_separator if self._separator is None else self._separator
        # A related file had one label in each cell, so a comma is part of a label here too.
        may_detect = separator is not None or "label" not in like.columns
        options = LabelOptions(
            self.labels, marks, self.decimal, like.decimal, separator if may_detect else "", self.separator_is_shared
        )
        is_likely = self.label is None and "label" not in like.columns and self.likely_label in table.header
        label = self.likely_label if is_likely else self.label
        columns = choose_columns(table, self.text, self.text_pair, label, self.id, like.columns, self.split)
        sampled = len(table.header)
        parts = examples_of(table, columns, options)
        late = [name for name in table.header[sampled:] if names_labels(name) and not columns.label]
        if late and self.label is not False:
            raise InputError(f"{table.name}: {quote_list(late)} is in none of the first records. Add it there.")
        if (self.to_train or len(columns.label) > 1) and self.labels is None and self.like is None:
            _require_two_values(table, [table.name_of(at) for at in columns.label], parts)

        for part in parts:
            has_lists = any(isinstance(example.label, list) for example in part[:1])
            part.reading = replace(
                part.reading,
                missing=tuple(map(as_text, marks)),
                label_separator=part.reading.label_separator or None if has_lists else None,
                decimal=self.decimal or like.decimal,
                encoding=self.encoding or like.encoding,
                sheet=self.sheet or like.sheet,
                format=self.format or like.format,
                label_guessed=label is None,
            )
        train, dev, test = parts
        return Splits(train, dev, test)

    @property
    def _separator(self) -> str | None:
        given = self.label_separator
        return None if given is None else str(given).replace("\\n", "\n").replace("\\t", "\t")


def read_requests(source: Any, requests: Mapping[str, Request]) -> dict[str, Splits]:
    """Open the source once for all. The requests must have the same `opening`."""
    first, related = next(iter(requests.values())), [request.related for request in requests.values()]
    layout = layout_for(first.text, like=related, format=first.format, may_be_prose=first.label is False)
    with open_table(source, layout, first.encoding, first.sheet) as opened:
        is_plain = first.label is False or any(request.label == "answer" for request in requests.values())
        table = opened if is_plain else prodigy.with_decisions_applied(opened)
        data = {}
        for (name, request), copy in zip(requests.items(), table.copies(len(requests)), strict=True):
            if len(requests) > 1 and request.label is not None and request.label is not False:
                copy.label_columns = quote_list(as_several(request.label))
            data[name] = request.read(copy)
        return data


def _require_two_values(table: Table, names: list[str], parts: tuple[Split, ...]) -> None:
    if not names or table.task.get("kind") == "retrieval":
        return
    first = next((part[0] for part in parts if part), None)
    labels = [example.label for part in parts for example in part]
    for name in names:
        if len(names) > 1:
            values = {int(name in label) for label in labels if label is not None and name not in unknown_labels(label)}
        elif any(isinstance(label, list | dict) for label in labels) or table.task.get("kind"):
            return
        else:
            values = set(labels) - {None}
        if len(values) < 2:
            found = f"every example has the label {quote_list(values)}" if values else "no example has a label"
            blank = " A blank means unknown, so write 0 where it does not apply." * (len(names) > 1 and values == {1})
            raise InputError(
                f"{first and first.origin}: from here on, {found} in the column {name!r}, so there is nothing to "
                f"learn.{blank} Add rows with other values, or leave that column out."
            )
