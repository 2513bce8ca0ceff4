"""What a classifier fits on dev: a temperature (Guo et al. 2017) for its confidence, and offsets for rare classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from extrabert.deferred import functional, torch
from extrabert.tasks.findings import Finding, Rows

if TYPE_CHECKING:
    from torch import Tensor


MIN_EXAMPLES = 30
_FOLDS, _BINS, _CUTOFFS = 5, 10, 100
_NEARLY_BEST = 0.01
_ACCURACIES_SHOWN = (0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
# One number needs few examples, and with thousands of classes each is costly.
_MAX_OUTPUTS = 2_000_000


def fit_temperature(outputs: Tensor, classes: Tensor) -> float:
    from scipy.optimize import minimize_scalar

    outputs, classes = _thinned(outputs, classes)
    # Without label smoothing, a dev set with no errors would ask for complete certainty (Platt 1999).
    smoothing = 1 / (len(classes) + 2)

    def loss(log_temperature: float) -> float:
        logits = outputs.double() / math.exp(log_temperature)
        return float(functional.cross_entropy(logits, classes, label_smoothing=smoothing))

    return round(math.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-4}).x), 3)


def fit_offsets(logits: Tensor, classes: Tensor) -> tuple[float, ...]:
    """Logit adjustment (Menon et al. 2021): take a part of each class's log share off its logit, for the best macro F1.

    Dev has few rows of a rare class. So its true labels are averaged with those that the probabilities expect.
    """
    logits, classes = _thinned(logits, classes)
    probabilities = logits.softmax(1)
    truth = (functional.one_hot(classes, logits.shape[1]) + probabilities) / 2
    log_shares = truth.mean(0).clamp(min=0.5 / len(classes)).log()

    def macro_f1(offsets: Tensor) -> float:
        chosen = functional.one_hot((logits + offsets).argmax(1), logits.shape[1])
        return float((2 * (chosen * truth).sum(0) / (chosen + truth).sum(0).clamp(min=1e-9)).mean())

    candidates = [(log_shares.max() - log_shares) * part for part in np.linspace(0, 1, 21)]
    scores = np.array(list(map(macro_f1, candidates)))
    # One dev row can decide which is best. The middle one of the nearly best is safer on new rows.
    good = np.flatnonzero(scores >= scores.max() - _NEARLY_BEST)
    return tuple(round(offset, 3) for offset in candidates[good[(len(good) - 1) // 2]].tolist())


def fit_cutoffs(confidences: NDArray[Any], are_right: NDArray[np.bool_]) -> tuple[tuple[float, float, float], ...]:
    """Rising confidences, each with the accuracy and the coverage of the answers from it up. Accuracy rises too."""
    cutoffs: list[tuple[float, float, float]] = []
    for cutoff in np.unique(np.quantile(confidences, np.linspace(0, 1, _CUTOFFS, endpoint=False))):
        answered = are_right[confidences >= cutoff]
        # The first cutoff to reach an accuracy has had some luck, which one more wrong answer makes up for.
        accuracy = float(answered.sum() / (len(answered) + 1))
        if not cutoffs or accuracy > cutoffs[-1][1]:
            cutoffs.append((float(cutoff), accuracy, len(answered) / len(are_right)))
    return tuple(cutoffs)


def coverage_findings(cutoffs: Sequence[tuple[float, float, float]]) -> list[Finding]:
    reached = {asked: next((each for each in cutoffs if each[1] >= asked), None) for asked in _ACCURACIES_SHOWN}
    rows = [(f"{asked:.0%}", f"{each[2]:.0%}", each[0]) for asked, each in reached.items() if each]
    return [Rows("Coverage against accuracy", ["Accuracy asked for", "Texts answered", "From a confidence of"], rows)]


def calibration_error(outputs: Tensor, classes: Tensor) -> float:
    """The mean gap between confidence and accuracy, over ten equal ranges of confidence."""
    confidence, chosen = outputs.softmax(1).max(1)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - (chosen == classes).float())).sum() / len(classes))


def calibration_findings(outputs: Tensor, classes: Tensor) -> list[Finding]:
    """Each example is scaled by a temperature that was fitted without it."""
    outputs, classes = _thinned(outputs, classes)
    fold, scaled = torch.arange(len(classes)) % _FOLDS, outputs.clone()
    for held in range(_FOLDS):
        scaled[fold == held] /= fit_temperature(outputs[fold != held], classes[fold != held])
    rows = [
        ("Before calibration", calibration_error(outputs, classes)),
        ("After, cross-validated", calibration_error(scaled, classes)),
    ]
    return [Rows("How far confidence is from accuracy", ["Probabilities", "Calibration error"], rows)]


def _thinned(outputs: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    step = math.ceil(outputs.numel() / _MAX_OUTPUTS)
    return outputs[::step], classes[::step]
