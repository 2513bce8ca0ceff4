"""What a task can show about its dev results. They are plain data: the report page decides how each looks."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from extrabert.data import Example
from extrabert.errors import quote_list

Answer = tuple[Any, float | None]
"""A prediction and its confidence."""

MISTAKES_SHOWN = 10
_LARGEST_MATRIX = 20
_MIN_RECALL = 0.1
# A label that the model finds half of the time is missed in all of five examples by a chance of 3%.
_MIN_EXAMPLES_TO_JUDGE = 5


@dataclass(frozen=True)
class Concern:
    """Something that the user must not miss. It is printed too."""

    text: str


@dataclass(frozen=True)
class Rows:
    """A table. A cell that is a tuple quotes an example's texts."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Matrix:
    """Counts with a row for each true label and a column for each predicted one."""

    title: str
    labels: Sequence[Any]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Points:
    title: str
    true: Sequence[float]
    predicted: Sequence[float]


Finding = Concern | Rows | Matrix | Points


def label_findings(
    labels: Sequence[Any], in_training: Counter[Any], hits: Counter[Any], in_dev: Counter[Any], chosen: Counter[Any]
) -> list[Finding]:
    """Each label's recall and precision, from how often it is right, true and predicted on dev."""
    recall = {label: hits[label] / in_dev[label] for label in labels if in_dev[label]}
    precision = {label: hits[label] / chosen[label] for label in labels if chosen[label]}

    findings: list[Finding] = []
    unfound = [label for label in labels if recall.get(label, 0) < _MIN_RECALL]
    if missed := [label for label in unfound if in_dev[label] >= _MIN_EXAMPLES_TO_JUDGE]:
        cause = f"Not learnt: {quote_list(missed)}. The model found under {_MIN_RECALL:.0%} of the dev examples of each"
        findings.append(Concern(f"{cause}. Add examples, train longer, or merge rare labels."))
    if unchecked := [label for label in unfound if in_dev[label] < _MIN_EXAMPLES_TO_JUDGE]:
        cause = "Each has under five, and none was found."
        findings.append(Concern(f"Too few dev examples to judge: {quote_list(unchecked)}. {cause}"))

    weakest_first = sorted(labels, key=lambda label: recall.get(label, -1))
    per_label = [(str(x), in_training[x], in_dev[x], recall.get(x), precision.get(x)) for x in weakest_first]
    return [*findings, Rows("Each label, weakest first", ["Label", "Train", "Dev", "Recall", "Precision"], per_label)]


def class_findings(
    labels: Sequence[Any],
    in_training: Counter[Any],
    dev: Sequence[Example],
    true: Sequence[Any],
    answers: Sequence[Answer],
) -> list[Finding]:
    predicted = [label for label, _ in answers]
    in_dev, chosen, pairs = Counter(true), Counter(predicted), Counter(zip(true, predicted, strict=True))
    hits = Counter({label: pairs[label, label] for label in labels})
    findings = label_findings(labels, in_training, hits, in_dev, chosen)
    if len(labels) <= _LARGEST_MATRIX:
        counts = [[pairs[row, column] for column in labels] for row in labels]
        findings.append(Matrix("Confusion matrix", labels, counts))
    else:
        confusions = [(str(a), str(b), count) for (a, b), count in pairs.most_common() if a != b][:20]
        findings.append(Rows("The commonest confusions", ["True", "Predicted", "Examples"], confusions))

    mistakes = [
        (example.texts, str(label), str(answer), confidence or 0.0)
        for example, label, (answer, confidence) in zip(dev, true, answers, strict=True)
        if answer != label
    ]
    surest = heapq.nlargest(MISTAKES_SHOWN, mistakes, key=lambda row: row[3])
    return [*findings, Rows("The most confident errors", ["Text", "True", "Predicted", "Confidence"], surest)]
