"""Any number of labels for each text or pair."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from extrabert.data import Example
from extrabert.data.example import unknown_labels
from extrabert.data.labels import are_multi_hot
from extrabert.decoding.arrays import on_host, sigmoid
from extrabert.decoding.labels import above_thresholds, by_label
from extrabert.deferred import functional, nn, torch
from extrabert.errors import InputError, quote_list, quoted, require, require_choice
from extrabert.tasks import metrics
from extrabert.tasks.findings import Answer, Concern, Finding, label_findings
from extrabert.tasks.labelled import LabelledTask, in_order, is_list_of_labels
from extrabert.tasks.task import Encoded, register_task

if TYPE_CHECKING:
    from torch import Tensor

    from extrabert.model import BertEncoder

_MIN_LABELS_TO_TUNE_ON = 50
_UNKNOWN = -1


@register_task("multi_label")
@dataclass(frozen=True)
class MultiLabel(LabelledTask):
    """Binary cross-entropy for each of `labels`. An answer lists those that apply. Scores: micro and macro F1.

    A target is 1 for a label that applies, 0 for one that does not, and -1 for one that `PartialLabels` leaves unknown.

    Attributes:
        thresholds: The probability from which a label applies: one for all, or a dict for some labels.
        tuned_threshold: For the other labels. Training sets it to the one with the best micro F1 on dev.

    >>> task = eb.MultiLabel(["urgent", "refund"], thresholds={"urgent": 0.2})
    >>> task.decode(torch.tensor([[0.3, 0.3]]).logit(), encoded=[])
    [['urgent']]
    """

    _: KW_ONLY
    thresholds: float | Mapping[Any, float] | None = None
    tuned_threshold: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for label in self.thresholds if isinstance(self.thresholds, Mapping) else ():
            require_choice("label in thresholds", label, self.labels)
        for threshold in self._thresholds:
            require(
                isinstance(threshold, Real) and 0 <= float(threshold) <= 1,
                f"A threshold is a probability from 0 to 1, not {quoted(threshold)}.",
            )

    @classmethod
    def reading_options(cls) -> dict[str, Any]:
        return {"label_separator": ",;|"}

    @classmethod
    def recognises(cls, examples: Sequence[Example]) -> bool:
        return all(example.spans is None and is_list_of_labels(example.label) for example in examples)

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        rows = [example.label for example in examples if is_list_of_labels(example.label)]
        found = {label for row in rows for label in row}
        require(found, "no example has a list of labels. Give lists, or read the file with label_separator=.")
        require(
            not are_multi_hot(rows, width=max(2, len(rows[0]))),
            "its labels are rows of 0 and 1. Read them with labels= to name each place, or list the names that apply.",
        )
        return cls(**{"labels": in_order(found), **options})

    def fit(self, examples: Sequence[Example]) -> Self:
        return replace(super().fit(examples), tuned_threshold=0.5)

    def build(self, encoder: BertEncoder) -> nn.Module:
        """Most labels seldom apply. A head that starts at even odds would spend its first steps learning only that."""
        head = super().build(encoder)
        *_, last = head.modules()
        if isinstance(last, nn.Linear) and last.bias is not None:
            nn.init.constant_(last.bias, -np.log(self.outputs - 1))
        return head

    def target(self, label: Any) -> np.ndarray:
        if not is_list_of_labels(label) or are_multi_hot([label]):
            raise InputError(f"its label is {quoted(label)}. List the labels that apply, or give [] for none.")
        applies = np.zeros(self.outputs, bool)
        applies[list(map(self.index, label))] = True
        if not (unknown := unknown_labels(label)):
            return applies
        marks = applies.astype(np.int8)
        marks[list(map(self.index, unknown))] = _UNKNOWN
        return marks

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        marks = targets.float()
        known = (marks != _UNKNOWN).float()
        return functional.binary_cross_entropy_with_logits(outputs, marks * known, known, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded], *, probabilities: bool = False) -> list[Any]:
        chances = on_host(self.served(outputs))
        if probabilities:
            return by_label(chances, self.labels)
        return above_thresholds(chances, self.labels, self._thresholds)

    def calibrate(self, outputs: Tensor, labels: Sequence[Any]) -> Self:
        marks, chances = torch.from_numpy(np.array(list(map(self.target, labels)), np.int8)), outputs.sigmoid()
        true, known = marks == 1, marks != _UNKNOWN
        if true.sum() < _MIN_LABELS_TO_TUNE_ON:
            return self

        def micro_f1(task: Self) -> float:
            chosen = (chances >= torch.tensor(task._thresholds)) & known
            return metrics.f1(int((chosen & true).sum()), int(true.sum()), int(chosen.sum()))

        # A tie goes to the threshold nearest to 0.5.
        candidates = sorted(range(2, 99, 2), key=lambda percent: abs(percent - 50))
        return max((replace(self, tuned_threshold=percent / 100) for percent in candidates), key=micro_f1)

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        hits, true, predicted = self._counts(predictions, labels)
        each = [metrics.f1(hits[label], true[label], predicted[label]) for label in true | predicted]
        return {"micro_f1": metrics.f1(hits.total(), true.total(), predicted.total()), "macro_f1": fmean(each or [0])}

    def served(self, outputs: Tensor) -> Tensor:
        return sigmoid(outputs)

    def serving_notes(self) -> dict[str, Any]:
        return super().serving_notes() | {"thresholds": self._thresholds}

    def describe(self) -> str:
        return f"any of {len(self.labels):,} labels: {quote_list(self.labels, 100)}"

    def stratum(self, label: Any) -> Hashable:
        return max(map(self.index, label), default=None)

    def baseline(self, labels: Sequence[Any]) -> Any:
        """The best constant answer is some number of the commonest labels."""
        counts = self._counts(labels, labels)[0].most_common()
        hits = np.cumsum([0, *(count for _, count in counts)])
        size = max(range(len(hits)), key=lambda size: metrics.f1(hits[size], hits[-1], size * len(labels)))
        return [label for label, _ in counts[:size]]

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        in_training = Counter(label for example in train for label in self._named(example.label))
        counts = self._counts([answer for answer, _ in answers], [example.label for example in dev])
        findings = label_findings(self.labels, in_training, *counts)
        if self.thresholds is None and counts[1].total() < _MIN_LABELS_TO_TUNE_ON:
            findings += [Concern("Dev has too few labels to tune the threshold of 0.5. Add some, or set thresholds.")]
        return findings

    def _counts(self, predictions: Sequence[Any], labels: Sequence[Any]) -> list[Counter[Any]]:
        """By label: how often it is right, true and predicted."""
        true, predicted = list(map(self._named, labels)), list(map(self._named, predictions))
        for at, unknown in enumerate(map(unknown_labels, labels)):
            predicted[at] = [label for label in predicted[at] if not unknown or label not in self._named(unknown)]
        hits = [[label for label in a if label in b] for a, b in zip(true, predicted, strict=True)]
        return [Counter(label for row in rows for label in row) for rows in (hits, true, predicted)]

    def _named(self, labels: Any) -> list[Any]:
        return [self.labels[index] for index in sorted(set(map(self.index, labels)))]

    @property
    def _thresholds(self) -> list[float]:
        if isinstance(self.thresholds, Mapping):
            return [self.thresholds.get(label, self.tuned_threshold) for label in self.labels]
        return [self.tuned_threshold if self.thresholds is None else self.thresholds] * self.outputs
