"""The scores whose direction every user knows. A kind must declare that of any other."""

import re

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
