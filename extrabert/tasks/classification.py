"""One of several labels for each text or pair."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example
from extrabert.decoding.arrays import on_host, softmax
from extrabert.decoding.familiarity import Familiarity
from extrabert.decoding.labels import by_label, likeliest
from extrabert.deferred import functional, torch
from extrabert.errors import InputError, quote_list, require, require_choice
from extrabert.tasks import calibration, metrics
from extrabert.tasks.findings import Answer, Finding, class_findings
from extrabert.tasks.labelled import LabelledTask, in_order
from extrabert.tasks.task import Encoded, register_task, text_vectors

if TYPE_CHECKING:
    from torch import Tensor


@register_task("classification")
@dataclass(frozen=True)
class Classification(LabelledTask):
    """Cross-entropy over `labels`, which are strings, numbers or booleans. Scores: accuracy, macro F1 and Matthews.

    Attributes:
        positive: A label to give `f1` for, as one more score.
        metric: The score that counts in the overall score, instead of accuracy.
        favour_rare: Let training tune `tuned_offsets` for macro F1 on the dev examples. `eb.train` sets this where
            a class is rare.
        tuned_offsets: Added to the labels' log probabilities when one is chosen. The probabilities stay as they are.
        tuned_temperature: Divides the outputs before they become probabilities. Training fits it to the dev examples.
        tuned_cutoffs: Confidences, each with the accuracy and the share of the dev answers from there up.
        familiar_texts: Where the training texts' vectors lie, encoded. A text far from there gets a low confidence.

    >>> eb.Classification(["no", "yes"]).score(["yes", "yes"], labels=["yes", "no"])["accuracy"]
    0.5
    """

    _: KW_ONLY
    positive: Any = None
    metric: str | None = None
    favour_rare: bool | None = None
    tuned_offsets: Sequence[float] | None = None
    tuned_temperature: float = 1.0
    tuned_cutoffs: Sequence[tuple[float, float, float]] | None = field(default=None, repr=False)
    familiar_texts: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positive is not None:
            require_choice("positive label", self.positive, self.labels)
        require(self.tuned_temperature > 0, f"tuned_temperature must be above 0, not {self.tuned_temperature}.")
        require(len(self.tuned_offsets or self.labels) == self.outputs, "tuned_offsets needs a number for each label.")
        if self.metric is not None:
            require_choice("metric", self.metric, self.score(self.labels, self.labels))
        try:
            _ = self.familiar_texts is None or self._familiarity
        except (AttributeError, ValueError) as error:
            raise InputError("familiar_texts is not what training stored. Set it to None, or train again.") from error

    @classmethod
    def reading_options(cls) -> dict[str, Any]:
        return {"label_separator": ""}

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        require(
            all(isinstance(example.label, Hashable) for example in examples),
            "some examples have several labels. Give one for each, or use the kind 'multi_label'.",
        )
        found = {example.label for example in examples}
        require(len(found) > 1, f"every example has the label {quote_list(found)}. Add examples of another class.")
        return cls(**{"labels": in_order(found), **options})

    def fit(self, examples: Sequence[Example]) -> Self:
        task = super().fit(examples)
        return replace(task, tuned_temperature=1.0, tuned_offsets=None, tuned_cutoffs=None, familiar_texts=None)

    def target(self, label: Any) -> int:
        return self.index(label)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded], *, probabilities: bool = False) -> list[Any]:
        if probabilities:
            return by_label(on_host(self.served(outputs)), self.labels)
        return likeliest(self._merits(outputs), self.labels)

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        true, predicted = list(map(self.target, labels)), list(map(self.target, predictions))
        scores = metrics.class_scores(true, predicted, self.outputs)
        if self.positive is not None:
            positive = self.target(self.positive)
            hits = sum(a == b == positive for a, b in zip(true, predicted, strict=True))
            scores["f1"] = metrics.f1(hits, true.count(positive), predicted.count(positive))
        # Accuracy says little of a rare class, so it does not come first there.
        return {self.metric: scores[self.metric]} | scores if self.favour_rare and self.metric in scores else scores

    def headline(self, scores: Mapping[str, float]) -> float:
        return super().headline(scores) if self.metric is None else scores[self.metric]

    def confidence(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Sequence[float | None]:
        probabilities = self._probability_of_answers(outputs)
        if self.needs_vectors and encoded and encoded[0].vectors is not None:
            probabilities = probabilities * self._familiarity(text_vectors(encoded))
        return probabilities.tolist()

    @property
    def needs_vectors(self) -> bool:
        return self.familiar_texts is not None

    def served(self, outputs: Tensor) -> Tensor:
        return softmax(outputs / self.tuned_temperature)

    def calibrate(self, outputs: Tensor, labels: Sequence[Any]) -> Self:
        if (classes := self._classes_to_calibrate(outputs, labels)) is None:
            return self
        temperature = calibration.fit_temperature(outputs, classes)
        offsets = calibration.fit_offsets(outputs / temperature, classes) if self.favour_rare else None
        task = replace(self, tuned_temperature=temperature, tuned_offsets=offsets)
        are_right = task._merits(outputs).argmax(1) == on_host(classes)
        return replace(task, tuned_cutoffs=calibration.fit_cutoffs(task._probability_of_answers(outputs), are_right))

    def cutoff(self, accuracy: float) -> float:
        """The lowest confidence from which dev answers were at least this often right."""
        require(
            isinstance(accuracy, int | float) and 0 < accuracy <= 1,
            f"accuracy is a share such as 0.95, not {accuracy!r}.",
        )
        cutoffs = self.tuned_cutoffs or ()
        require(
            cutoffs, f"no dev data supports an accuracy. Train it with {calibration.MIN_EXAMPLES} dev examples or more."
        )
        best = math.floor(1000 * cutoffs[-1][1]) / 1000
        require(accuracy <= cutoffs[-1][1], f"its dev data supports an accuracy of at most {best}. Ask for less.")
        return next(confidence for confidence, reached, _ in cutoffs if reached >= accuracy)

    def serving_notes(self) -> dict[str, Any]:
        return super().serving_notes() | ({"offsets": list(self.tuned_offsets)} if self.tuned_offsets else {})

    def calibration_findings(self, outputs: Tensor, labels: Sequence[Any]) -> list[Finding]:
        classes = self._classes_to_calibrate(outputs, labels)
        if classes is None:
            return []
        return [
            *calibration.coverage_findings(self.tuned_cutoffs or ()),
            *calibration.calibration_findings(outputs, classes),
        ]

    def describe(self) -> str:
        return f"classification into {len(self.labels):,} labels: {quote_list(self.labels, 100)}"

    def stratum(self, label: Any) -> Hashable:
        return self.target(label)

    def baseline(self, labels: Sequence[Any]) -> Any:
        return Counter(labels).most_common(1)[0][0]

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        in_training = Counter(self.labels[self.target(example.label)] for example in train)
        true = [self.labels[self.target(example.label)] for example in dev]
        return class_findings(self.labels, in_training, dev, true, answers)

    @cached_property
    def _familiarity(self) -> Familiarity:
        return Familiarity.from_text(self.familiar_texts or "")

    def _probability_of_answers(self, outputs: Tensor) -> NDArray[Any]:
        return on_host(self.served(outputs))[np.arange(len(outputs)), self._merits(outputs).argmax(1)]

    def _merits(self, outputs: Tensor) -> NDArray[Any]:
        logits = on_host(outputs)
        return (
            logits / self.tuned_temperature + np.array(self.tuned_offsets, np.float32) if self.tuned_offsets else logits
        )

    def _classes_to_calibrate(self, outputs: Tensor, labels: Sequence[Any]) -> Tensor | None:
        """None where the examples are too few, or a subclass gives its outputs another meaning."""
        own = not self.custom_methods & {"target", "loss", "decode"}
        usable = own and outputs.shape == (len(labels), len(self.labels)) and outputs.isfinite().all()
        enough = len(labels) >= calibration.MIN_EXAMPLES
        return torch.tensor(list(map(self.index, labels))) if usable and enough else None
