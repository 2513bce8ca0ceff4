"""Read a labelled file or DataFrame for the tasks of a trained model whose columns it has."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from extrabert.data import Split
from extrabert.data.cells import alphanumeric, as_text
from extrabert.data.formats.opening import open_table
from extrabert.data.request import Request, read_requests
from extrabert.data.tables.column_names import PARTS
from extrabert.data.tables.columns import OneOrMore, as_several, layout_for, split_position
from extrabert.data.tables.table import Table
from extrabert.errors import InputError, quote_list, require
from extrabert.inference.answering_files import TrainedModel
from extrabert.inference.examples import check_examples
from extrabert.inference.provenance import reading_options, require_own_label_column


def read_for_tasks(
    model: TrainedModel, source: Any, *, task: str | None = None, likely: str | None = None, **options: Any
) -> dict[str, Split]:
    """Read for `task`, or for each task whose label column the table has, or else for the only task that it fits.

    Args:
        likely: The task to take where several could have the table, as its name may suggest.
        options: As for `read`, and `split`. `label` may be a dict from each task to its column or columns.
    """
    table = _LabelledTable(model, source, options)
    if isinstance(label := options.get("label"), Mapping):
        by_task = {table.owner_of(name): columns for name, columns in label.items()}
        return {name: table.read(name, label=columns) for name, columns in by_task.items()}
    if task:
        return {task: table.read(task)}

    likely = likely if likely in model.tasks else None
    rivals = table.tasks_by_label_column()
    if likely and not any(likely in names for names in rivals):
        return {likely: table.read(likely)}
    if len(rivals) < 2:
        return table.read_for_one([likely] if likely else rivals[0] if rivals else [], may_be_another=not likely)
    data: dict[str, Split] = {}
    left_out: list[str] = []
    for names in rivals:
        try:
            data |= table.read_for_one([likely] if likely in names else names, may_be_another=False)
        except InputError:
            if any(map(table.has_data_for, names)):
                raise
            left_out += names
    require(data, f"{table.name} has no texts with labels for {quote_list(left_out)}. Give a labelled file.")
    if left_out:
        first = next(iter(data.values()))
        first.notes += (f"{table.name}: did not score {quote_list(left_out)}, for lack of texts or labels.",)
    return data


class _LabelledTable:
    """A source that can be read once for each task. `options` overrule what each task remembers."""

    def __init__(self, model: TrainedModel, source: Any, options: Mapping[str, Any]) -> None:
        self.model = model
        self.options: dict[str, Any] = {"split": None, **options}
        self._source = source.read() if isinstance(source, io.IOBase) else source
        self.name = "the input" if isinstance(source, io.IOBase) else "the table"
        if isinstance(source, str | os.PathLike):
            self.name = str(source)
            self._source = Path(source).read_bytes() if Path(source).is_fifo() else source

    def read(self, name: str, **overruling: Any) -> Split:
        """The test rows, or else the dev rows, where a column divides the table."""
        task, provenance = self.model.task(name), self.model.provenance[name]
        # The task's own spellings keep apart the labels that reading would merge.
        # They go as a set, because a file may number them in another order.
        labels = getattr(task, "labels", None)
        own: dict[str, Any] = {"labels": labels and frozenset(labels)} | reading_options(task, provenance)
        if task.needs_labels and self._label_columns(name) == {alphanumeric(name)}:
            own["label"] = name
        request = Request(**own | self.options | overruling)
        splits = read_requests(self._opened(), {name: request})[name]
        everything, examples = cast(Split, splits.train), cast(Split, getattr(splits, self._part))
        require(examples, f"{self.name} has no {self._part} rows with a label for {name!r}. For all, give split=False.")
        if self._part != "train":
            took = f"{self.name}: took only its {self._part} rows. For all, give split=False."
            examples.notes = (*everything.notes, took)
        require_own_label_column(name, examples, self.model.provenance)
        list(check_examples({name: task}, examples, "score"))
        return examples

    def read_for_one(self, likely: Sequence[str], *, may_be_another: bool) -> dict[str, Split]:
        """For the one of the `likely` tasks that fits."""
        # One bad label must not hand the file to a task that any text or number fits.
        tasks = self.model.tasks.items() if may_be_another else ()
        others = [name for name, task in tasks if not likely or (hasattr(task, "labels") and task.needs_labels)]
        fitting, reasons = dict[str, Split](), dict[str, str]()
        for name in dict.fromkeys([*likely, *others]):
            if name in likely or not (likely and fitting):
                try:
                    fitting[name] = self.read(name)
                except InputError as error:
                    reasons[name] = str(error)
        # What fails alike for every task is the file's own fault.
        require(fitting or len(set(reasons.values())) > 1, next(iter(reasons.values()), ""))
        require(fitting, "\n".join([f"{self.name} fits none of the model's tasks.", *map(": ".join, reasons.items())]))
        # Any text fits a task that needs no labels.
        fitting = {name: split for name, split in fitting.items() if self.model.tasks[name].needs_labels} or fitting
        require(len(fitting) == 1, f"{self.name} could be for any of {quote_list(fitting)}. Name its task with task=.")
        return fitting

    def tasks_by_label_column(self) -> list[list[str]]:
        """For each label column of the table that the model knows, the tasks that were trained on one of its name."""
        rivals: dict[frozenset[str], list[str]] = {}
        for name, task in self.model.tasks.items():
            if task.needs_labels and (columns := self._label_columns(name)):
                rivals.setdefault(columns, []).append(name)
        return list(rivals.values())

    def has_data_for(self, name: str) -> bool:
        """Whether the table has the kind of text that the task takes, and any label for it."""
        like = self.model.provenance[name].reading
        options: dict[str, Any] = {
            key: self.options.get(key) for key in ("text", "text_pair", "encoding", "sheet", "split")
        }
        try:
            request = Request(like=like, label=name if "label" not in like.columns else None, **options)
            examples = getattr(read_requests(self._opened(), {name: request})[name], self._part)
        except InputError:
            return True  # Reading for the task says what is wrong.
        has_labels = bool(examples) and examples[0].label is not None
        return has_labels and self.model.tasks[name].takes_pairs in (None, examples[0].is_pair)

    def owner_of(self, name: str) -> str:
        """The task of this name, or else the one that was trained on the column of this name."""
        trained_on = {task: each.reading.names("label") for task, each in self.model.provenance.items()}
        owners = [task for task, columns in trained_on.items() if _plain(columns) == {alphanumeric(name)}]
        return owners[0] if len(owners) == 1 and name not in self.model.tasks else name

    def _label_columns(self, name: str) -> frozenset[str]:
        """Those that the task was trained on, or one of its own name. Empty if the table has neither."""
        trained_on = _plain(self.model.provenance[name].reading.names("label"))
        return next((own for own in (trained_on, _plain([name])) if own and own <= self._header), frozenset())

    @cached_property
    def _header(self) -> frozenset[str]:
        if "label" in self.options and not isinstance(self.options["label"], Mapping):
            return _plain(self.options["label"])
        # What is wrong with a file is told when it is read for a task.
        with suppress(InputError), self._table() as table:
            return _plain(table.header)
        return frozenset()

    @cached_property
    def _part(self) -> str:
        """The same for every task, whichever of its rows have labels."""
        with suppress(InputError), self._table() as table:
            if (at := split_position(table, self.options["split"])) is not None:
                parts = {PARTS.get(alphanumeric(as_text(cells[at]))) for _, cells in table.rows}
                return "test" if "test" in parts else "dev" if "dev" in parts else "train"
        return "train"

    def _table(self) -> AbstractContextManager[Table]:
        options, trained_on = self.options, [each.reading for each in self.model.provenance.values()]
        layout = layout_for(options.get("text"), like=trained_on, format=options.get("format"))
        return open_table(self._opened(), layout, options.get("encoding"), options.get("sheet"))

    def _opened(self) -> Any:
        if not isinstance(self._source, bytes):
            return self._source
        file = io.BytesIO(self._source)
        file.name = self.name
        return file


def _plain(columns: OneOrMore) -> frozenset[str]:
    return frozenset(alphanumeric(str(column)) for column in as_several(columns))
