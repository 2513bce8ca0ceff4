"""Work out a task from its examples."""

import re
from collections.abc import Sequence
from dataclasses import fields
from itertools import pairwise
from numbers import Real
from typing import Any

from extrabert.data import Example
from extrabert.data.cells import as_text
from extrabert.data.labels import looks_numeric
from extrabert.errors import InputError, quote_list, quoted, require, require_choice
from extrabert.tasks.task import TASKS, Task

MAX_NUMBERED_CLASSES = 20


def detect_task(examples: Sequence[Example], kind: str | None = None, **options: Any) -> Task:
    """Make a task of the registered `kind`, or of the kind that the labels suggest. `options` are its arguments."""
    require(examples, "there are no examples. Give at least one.")
    labelled = [example for example in examples if example.label is not None]
    if kind is not None and not TASKS.find(kind).needs_labels:
        labelled = list(examples)
    for_pairs = " To learn to find each text's pair, give the kind 'retrieval'." * examples[0].is_pair
    require(labelled, f"no example has a label. Name the column of labels with label=.{for_pairs}")
    if kind is None:
        given = "classification" if "labels" in options else "regression" if {"low", "high"} & set(options) else None
        recognised = (name for name, cls in TASKS.items() if cls.recognises(labelled))
        kind = next(recognised, None) or given or _kind_of_labels(labelled)
    cls = TASKS.find(kind)
    for option in options:
        require_choice(f"option of a {kind} task:", option, [field.name for field in fields(cls)])
    try:
        return cls.from_examples(labelled, **options)
    except TypeError as error:
        raise InputError(f"an option of this {kind} task is missing or of the wrong type ({error}).") from error


def _kind_of_labels(examples: Sequence[Example]) -> str:
    labels = [example.label for example in examples]
    require(
        all(isinstance(label, str | Real) or hasattr(label, "item") for label in labels),
        "some labels are neither strings nor numbers. Give one value for each example, or name the task's kind.",
    )
    distinct = set(labels)
    if any(isinstance(label, str) for label in distinct):
        _refuse_numbers_with_stray_text(examples, distinct)
        if len(labels) >= 5 and len(distinct) > 0.9 * len(labels):
            raise _looks_like_ids(labels)
        return "classification"
    if not all(float(label).is_integer() for label in distinct):
        return "regression"

    low, high = float(min(distinct)), float(max(distinct))
    if len(labels) > 5 and len(distinct) > 0.9 * len(labels):
        many = len(labels) > MAX_NUMBERED_CLASSES
        in_order = many and all(a < b for a, b in pairwise(labels))
        # Prices are often round, and vary in length. Serial numbers are neither.
        serial = many and low >= 1e6 and sum(label % 10 == 0 for label in labels) < 0.3 * len(labels)
        if in_order or high - low < 1.5 * len(labels) or (serial and len({len(f"{x:.0f}") for x in distinct}) == 1):
            raise _looks_like_ids(labels)
    # Many classes are numbered without gaps from 0 or 1. So are percentages, which end at 100.
    numbered = low in (0, 1) and high - low + 1 == len(distinct) and high != 100
    few = len(distinct) <= MAX_NUMBERED_CLASSES and len(distinct) <= max(5, len(labels) / 2)
    return "classification" if numbered or few else "regression"


def _refuse_numbers_with_stray_text(examples: Sequence[Example], distinct: set[Any]) -> None:
    """A column of scores with an "n/a" or a unit in it would otherwise become hundreds of classes."""
    numeric = {label for label in distinct if looks_numeric(as_text(label))}
    has_fractions = any(mark in as_text(label) for label in numeric for mark in ".,")
    codes = any(re.match(r"0\d", str(label)) for label in distinct)
    if (
        len(numeric) > 2 * (len(distinct) - len(numeric))
        and (has_fractions or len(numeric) > MAX_NUMBERED_CLASSES)
        and not codes
    ):
        odd = next((example for example in examples if example.label not in numeric), examples[0])
        raise InputError(
            f"{odd.origin or 'an example'} has the label {quoted(odd.label)} in a column of numbers. Write all labels "
            "as plain numbers, or leave such rows out with missing=. If each value is one class, name the task's kind."
            + " If a cell holds several labels, give label_separator=','."
            * ("," in str(odd.label))
        )


def _looks_like_ids(labels: Sequence[Any]) -> InputError:
    return InputError(
        f"almost every row has a label of its own ({quote_list(labels, 3)}), so the column looks like ids or free "
        "text. Choose another with label=, or name the task's kind if it is right."
    )
