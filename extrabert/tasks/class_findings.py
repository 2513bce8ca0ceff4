"""What the report shows about a classifier."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any

from extrabert.data import Example
from extrabert.tasks.findings import MISTAKES_SHOWN, Finding, Matrix, Rows, label_findings
from extrabert.tasks.task import Answer

_LARGEST_MATRIX = 100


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
