"""The answers to a question about a passage."""

from collections.abc import Mapping, Sequence
from typing import Any

from extrabert.data.cells import alphanumeric, as_text, is_blank, is_list, normalise
from extrabert.data.tables.columns import Columns
from extrabert.data.tables.label_forms.base import LabelColumn, LabelOptions, PlaceOf, plain
from extrabert.data.tables.label_forms.offsets import OffsetMender
from extrabert.data.tables.literals import parse_literal
from extrabert.data.tables.table import Table


class Answers(LabelColumn):
    has_offsets = (False, True)

    def __init__(self, table: Table, columns: Columns, options: LabelOptions) -> None:
        super().__init__(table, columns, options)
        table.task["kind"] = "question_answering"
        positions = {alphanumeric(name): at for at, name in enumerate(table.header)}
        self.start_column, self.impossible_column = positions.get("answerstart"), positions.get("isimpossible")
        self.some_are_impossible = False
        self.mender = OffsetMender(table)

    def parse(self, cell: Any, row: Sequence[Any], number: int) -> Any:
        passage = None if self.columns.text_pair is None else row[self.columns.text_pair]
        answers = self._answers(cell, row)
        return self._mended(answers, passage, number) if isinstance(passage, str) else answers

    def resolve(self, parsed: list[Any], place_of: PlaceOf) -> list[Any]:
        self.mender.note()
        return parsed

    def _mended(self, answers: Any, passage: str, number: int) -> Any:
        def start_of(text: Any, start: Any) -> Any:
            if not (isinstance(text, str) and text.strip() and as_text(start).isdecimal()):
                return start  # The task says what is wrong with it.
            mended = self.mender.start_of(text, int(as_text(start)), passage, number)
            return start if str(mended) == as_text(start) else mended

        match answers:
            case {"text": list(texts), "answer_start": list(starts)} if len(texts) == len(starts):
                return {**answers, "answer_start": list(map(start_of, texts, starts))}
            case {"text": text, "answer_start": start}:
                return {**answers, "answer_start": start_of(text, start)}
            case list():
                return [self._mended(answer, passage, number) for answer in answers]
        return answers

    def _answers(self, cell: Any, row: Sequence[Any]) -> Any:
        if self._is_missing(cell := plain(cell)):
            return None
        if self.impossible_column is not None:
            self.some_are_impossible |= normalise(as_text(row[self.impossible_column])) in ("true", "1")
        if not isinstance(cell, str | int | float):
            return cell
        # A cell such as "[1]" is an answer's text, unless it spells out whole answers, or none.
        literal = parse_literal(cell)
        if literal == [] or is_answer(literal) or (is_list(literal) and isinstance(literal[0], str)):
            return literal
        text = cell if isinstance(cell, str) else as_text(cell)
        start = None if self.start_column is None else row[self.start_column]
        return text if is_blank(start) or is_blank(text) else [{"text": text, "answer_start": start}]

    def without_missing(self, parsed: list[Any]) -> list[Any]:
        return parsed if self.some_are_impossible or any(map(has_answer, parsed)) else [None] * len(parsed)


def has_answer(label: Any) -> bool:
    return bool(label.get("text", label) if isinstance(label, Mapping) else label)


def is_answer(cell: Any) -> bool:
    first = cell[0] if is_list(cell) and len(cell) else cell
    return isinstance(first, Mapping) and "text" in first
