"""The span of a passage that answers a question, from each token's start and end logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from extrabert.tokenization.tokens import Span, TokenOffsets

NO_ANSWER = {"text": "", "start": None, "end": None}


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    tokens: TokenOffsets
    windows: list[Span]


def best_span(logits: NDArray[Any], passage: Passage, longest: int, unanswerable: bool) -> tuple[dict[str, Any], float]:
    """The answer and its probability. Each window's rows begin with one that stands for "not in this window"."""
    if not len(passage.tokens):
        return dict(NO_ANSWER), 1.0
    spans, no_answers = [], []
    for (offset, _), rows in zip(passage.windows, np.split(logits, len(passage.windows)), strict=True):
        ends = np.append(rows[1:, 1], np.full(longest - 1, -np.inf))
        scores = rows[1:, :1] + sliding_window_view(ends, longest)
        first, extra = np.unravel_index(scores.argmax(), scores.shape)
        log_total = np.logaddexp.reduce(rows).sum()
        spans.append((scores[first, extra], log_total, offset + first, offset + first + extra))
        no_answers.append((rows[0].sum(), log_total))
    (score, log_total, first, last), (null_score, null_log_total) = max(spans), min(no_answers)
    if unanswerable and null_score > score:
        return dict(NO_ANSWER), float(np.exp(null_score - null_log_total))
    # Some tokenizers count the space before a word as part of it.
    found = passage.text[passage.tokens.starts[first] : passage.tokens.ends[last]]
    start = int(passage.tokens.ends[last]) - len(found.lstrip())
    return {"text": found.strip(), "start": start, "end": start + len(found.strip())}, float(np.exp(score - log_total))
