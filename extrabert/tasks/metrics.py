"""Metrics, and which of them are errors. A correlation that is undefined, because one side is constant, counts as 0."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_WITHOUT_SPACES = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_BEYOND_LATIN = re.compile(r"(?![\0-\u036f\u1e00-\u1eff])[^\W\d]")


def f1(hits: float, true: float, predicted: float) -> float:
    return 2 * hits / (true + predicted) if hits else 0.0


def class_scores(true_classes: Sequence[int], predicted_classes: Sequence[int], classes: int) -> dict[str, float]:
    hits = np.compress(np.equal(true_classes, predicted_classes), true_classes)
    columns = hits, true_classes, predicted_classes
    right, true, predicted = (np.bincount(values, minlength=classes).astype(float) for values in columns)
    total = true.sum()
    present = true + predicted > 0
    spread = np.sqrt((total**2 - true @ true) * (total**2 - predicted @ predicted))
    return {
        "accuracy": float(right.sum() / total),
        "macro_f1": float(np.mean(2 * right[present] / (true + predicted)[present])),
        "matthews": float((right.sum() * total - true @ predicted) / spread) if spread else 0.0,
    }


def value_scores(true: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    from scipy import stats  # Takes most of a second, which prediction should not pay.

    x, y = np.asarray(true, float), np.asarray(predicted, float)
    varies = np.ptp(x) > 0 and np.ptp(y) > 0
    return {
        "pearson": float(np.corrcoef(x, y)[0, 1]) if varies else 0.0,
        "spearman": float(stats.spearmanr(x, y).statistic) if varies else 0.0,
        "mean_error": float(np.abs(x - y).mean()),
    }


def answer_match(answer: str, right_answers: Sequence[str]) -> tuple[float, float]:
    """SQuAD's F1 over words, and its exact match, each against the nearest right answer (Rajpurkar et al. 2016).

    In a script without spaces each character is a word, and other scripts lose their own punctuation too, as in MLQA.
    """

    def words(text: str) -> list[str]:
        if _BEYOND_LATIN.search(text):
            text = "".join(character for character in text if unicodedata.category(character)[0] != "P")
            text = _WITHOUT_SPACES.sub(r" \g<0> ", text)
        return re.sub(r"\b(?:an?|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()

    given, rights = words(answer), list(filter(None, map(words, right_answers))) or [[]]
    if given in rights:
        return 1.0, 1.0
    return max(f1((Counter(given) & Counter(right)).total(), len(right), len(given)) for right in rights), 0.0


_LOWER_IS_BETTER = {
    *("error", "errorrate", "loss", "logloss", "nll", "crossentropy", "perplexity", "brier", "wer"),
    *("mae", "mse", "rmse", "nrmse", "nmse", "msle", "rmsle", "mape", "smape", "wmape"),
}
_HIGHER_IS_BETTER = {
    *("accuracy", "acc", "exact", "exactmatch", "f1", "precision", "recall", "auc", "auroc", "kappa", "mcc"),
    *("pearson", "spearman", "matthews", "r2", "mrr", "ndcg"),
}
_REVERSING = {"neg", "negative", "minus", "inverse", "inv", "1", "one", "no", "non", "not", "without"}


def lower_is_better(name: str) -> bool | None:
    """By the name's ending, as in "dev_rmse" or "MeanAbsoluteError". None where that leaves any doubt."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    words = words[:-1] if words[-1:] == ["score"] else words
    negated = words[:1] in (["neg"], ["negative"])
    if _REVERSING.intersection(words[negated:]):
        return None
    endings = {"".join(words[-2:]), "".join(words[-1:])}
    if endings & _LOWER_IS_BETTER:
        return not negated
    return False if endings & _HIGHER_IS_BETTER and not negated else None
