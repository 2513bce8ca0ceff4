"""Answers from a score for each label. Each row of an array is one example."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from extrabert.tokenization import Tokenizer


def likeliest(scores: NDArray[Any], labels: Sequence[Any]) -> list[Any]:
    return [labels[index] for index in scores.argmax(1).tolist()]


def by_label(probabilities: NDArray[Any], labels: Sequence[Any]) -> list[dict[Any, float]]:
    return [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]


def above_thresholds(probabilities: NDArray[Any], labels: Sequence[Any], thresholds: Sequence[float]) -> list[Any]:
    return [[labels[index] for index in np.flatnonzero(row).tolist()] for row in probabilities >= np.array(thresholds)]


def top_tokens(ids: NDArray[Any], probabilities: NDArray[Any], tokenizer: Tokenizer) -> dict[str, float]:
    """For one mask, likeliest first. A byte-level vocabulary has a word with and without its space: those add up."""
    summed: dict[str, float] = {}
    for token, probability in zip(map(tokenizer.spell, ids.tolist()), probabilities.tolist(), strict=True):
        summed[token] = summed.get(token, 0) + probability
    return dict(sorted(summed.items(), key=lambda item: -item[1]))
