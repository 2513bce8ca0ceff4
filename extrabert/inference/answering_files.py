"""Add a trained model's answers to the rows of a file or a DataFrame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from extrabert.data.example import Example, chunked
from extrabert.data.formats import frames
from extrabert.data.reshaping.word_rows import has_a_word_in_each_row
from extrabert.data.tables.columns import Column, Columns, OneOrMore, choose_columns
from extrabert.data.tables.table import Table
from extrabert.data.writing.cells import distinct
from extrabert.errors import InputError, require
from extrabert.inference.examples import check_examples
from extrabert.inference.provenance import Provenance
from extrabert.log import logger
from extrabert.tasks import Task
from extrabert.tokenization.tokens import report_cut_texts

_ROWS_AT_A_TIME = 1000


class TrainedModel(Protocol):
    """What answering and scoring a table need of a `Predictor`."""

    provenance: dict[str, Provenance]

    @property
    def encoder(self) -> Any: ...
    @property
    def tasks(self) -> Mapping[str, Task]: ...
    def task(self, name: str) -> Task: ...
    def cutoffs(self, tasks: Sequence[str], accuracy: float) -> dict[str, float]: ...
    def predict_counting_cuts(
        self, tasks: Sequence[str], examples: Iterable[Example], *, confidence: bool = False
    ) -> tuple[dict[str, list[Any]], Counter[str]]: ...


def answer_frame(
    model: TrainedModel,
    frame: Any,
    asked: Sequence[str],
    text: OneOrMore | None,
    text_pair: Column | None,
    accuracy: float | None,
) -> Any:
    is_frame = frames.is_pandas(frame) or hasattr(frame, "to_dicts")
    require(is_frame, f"Expected a pandas or polars DataFrame, not a {type(frame).__name__}. For a list, use predict.")
    added: dict[str, list[Any]] = {} if len(frame) else {f"{task}_prediction": [] for task in asked or model.tasks}
    if len(frame):
        table = frames.read_frame(frame)
        require(
            not (any(model.task(name).takes_words for name in asked or model.tasks) and has_a_word_in_each_row(table)),
            "The frame has a word in each row, and each would be tagged alone. Give each sentence a row, with a list "
            "of its words; or use predict on eb.data.read(frame, label=False).",
        )
        for rows in answer_rows(model, choose_task_columns(model, asked, table, text, text_pair), table, accuracy):
            for name in rows[0][1]:
                added.setdefault(name, []).extend(answers[name] for _, answers in rows)
        for note in dict.fromkeys(table.notes):
            logger.warning(note)
    names = distinct([*map(str, frame.columns), *added])[len(frame.columns) :]
    return frames.with_columns(frame, dict(zip(names, added.values(), strict=True)))


def choose_task_columns(
    model: TrainedModel, asked: Sequence[str], table: Table, text: OneOrMore | None, text_pair: Column | None
) -> dict[Columns, list[str]]:
    """Each task reads the columns that it was trained on, if the table has them, and else the obvious ones."""
    found: dict[Columns, list[str]] = {}
    problems = []
    for name in asked or model.tasks:
        takes_pairs = model.task(name).takes_pairs
        try:
            # A task may learn from single documents, and still answer pairs.
            trained_on = model.provenance[name].reading.columns
            texts = {role: names for role, names in trained_on.items() if role != "label"}
            like = texts if ("text_pair" in trained_on) == bool(takes_pairs) else None
            columns = choose_columns(table, text, text_pair, False, None, like)
            wanted = "pairs. Name both with text= and text_pair" if takes_pairs else "single texts. Name them with text"
            require(takes_pairs in (None, columns.text_pair is not None), f"The task {name!r} takes {wanted}=.")
            found.setdefault(columns, []).append(name)
        except InputError as error:
            if asked:
                raise
            problems.append(error)
            table.notes.append(f"Left out the task {name!r}, which finds no columns for itself. Ask for it with task=.")
    if not found:
        hint = " For plain text, with one text on each line, use format='lines'." * ("no header" in str(problems[0]))
        raise InputError(f"{problems[0]}{hint}")
    return found


def answer_rows(
    model: TrainedModel, tasks_by_columns: dict[Columns, list[str]], table: Table, accuracy: float | None = None
) -> Iterator[list[tuple[list[Any], dict[str, Any]]]]:
    """Each row's cells and the columns to add to it, some rows at a time."""
    first_blank, blank_rows, every_row, cut = None, 0, 0, Counter[str]()
    every_task = [task for tasks in tasks_by_columns.values() for task in tasks]
    cutoffs = {} if accuracy is None else model.cutoffs(every_task, accuracy)
    for rows in chunked(table.rows, _ROWS_AT_A_TIME):
        added: list[dict[str, Any]] = [{} for _ in rows]
        blank: set[int] = set()
        for columns, tasks in tasks_by_columns.items():
            keep_spaces = any(model.tasks[task].counts_characters for task in tasks)
            examples = [
                Example(*columns.texts(table, number, cells, (keep_spaces, keep_spaces)), origin=table.place(number))
                for number, cells in rows
            ]
            without_text = {at for at, example in enumerate(examples) if not "".join(example.texts).strip()}
            blank |= without_text
            checked = check_examples({task: model.tasks[task] for task in tasks}, examples, "predict")
            answers_by_task, cut_here = model.predict_counting_cuts(tasks, checked, confidence=True)
            cut += cut_here
            for task, answers in answers_by_task.items():
                for at, (answer, confidence) in enumerate(answers):
                    cells = {f"{task}_prediction": None if task in cutoffs and confidence < cutoffs[task] else answer}
                    cells |= {} if confidence is None else {f"{task}_confidence": round(confidence, 4)}
                    added[at] |= dict.fromkeys(cells) if at in without_text else cells
        every_row += len(rows)
        if blank:
            first_blank, blank_rows = first_blank or table.place(rows[min(blank)][0]), blank_rows + len(blank)
        yield [(cells, more) for (_, cells), more in zip(rows, added, strict=True)]
    for task, count in cut.items():
        report_cut_texts(count, every_row, model.tasks[task].length_limit(model.encoder.tokenizer), task)
    if first_blank:
        table.notes.append(f"Left the answers blank in {blank_rows:,} row(s) with no text, first at {first_blank}.")
