"""What the report shows about a classifier."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from extrabert.data import Example
from extrabert.errors import listing
from extrabert.tasks.findings import MISTAKES_SHOWN, Concern, Finding, Matrix, Rows
from extrabert.tasks.task import Answer

_LARGEST_MATRIX = 100
_LEAST_RECALL = 0.1


def class_findings(
    labels: Sequence[Any],
    in_training: Counter[Any],
    dev: Sequence[Example],
    true: Sequence[Any],
    answers: Sequence[Answer],
) -> list[Finding]:
    predicted = [label for label, _ in answers]
    in_dev, chosen, pairs = Counter(true), Counter(predicted), Counter(zip(true, predicted, strict=True))
    recall = {label: pairs[label, label] / in_dev[label] for label in labels if in_dev[label]}
    precision = {label: pairs[label, label] / chosen[label] for label in labels if chosen[label]}

    findings: list[Finding] = []
    if missed := [label for label in recall if recall[label] < _LEAST_RECALL]:
        findings.append(
            Concern(
                f"Not learnt: {listing(missed)}. The model found under {_LEAST_RECALL:.0%} of the dev examples of "
                "each. Add examples, train longer, or merge rare labels."
            )
        )
    if unchecked := [label for label in labels if label not in recall]:
        findings.append(Concern(f"Perhaps not learnt: {listing(unchecked)}. No dev example checks them. Add examples."))

    weakest_first = sorted(labels, key=lambda label: recall.get(label, -1))
    per_label = [(str(x), in_training[x], in_dev[x], recall.get(x), precision.get(x)) for x in weakest_first]
    findings.append(Rows("Each label, weakest first", ["Label", "Train", "Dev", "Recall", "Precision"], per_label))

    if len(labels) <= _LARGEST_MATRIX:
        findings.append(
            Matrix("Confusion matrix", labels, [[pairs[row, column] for column in labels] for row in labels])
        )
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
