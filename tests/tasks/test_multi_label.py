import numpy as np
import pytest
import torch
from sklearn import metrics

import extrabert as eb
from extrabert.data import Example


def names(rows):
    return [[label for label, applies in zip("abcd", row, strict=True) if applies] for row in rows]


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    true, predicted = np.random.default_rng(seed).random((2, 40, 4)) < 0.3
    expected = {f"{average}_f1": metrics.f1_score(true, predicted, average=average) for average in ("micro", "macro")}
    assert eb.MultiLabel([*"abcd", "unused"]).score(names(predicted), names(true)) == pytest.approx(expected)


@pytest.mark.parametrize(("thresholds", "expected"), [(None, "b"), (0.2, "ab"), ({"c": 0.05, "b": 0.9}, "c")])
def test_thresholds(thresholds, expected):
    outputs = torch.tensor([[0.3, 0.6, 0.1]]).logit()
    assert eb.MultiLabel(list("abc"), thresholds=thresholds).decode(outputs, []) == [list(expected)]


def test_dev_data_tunes_the_threshold_unless_it_is_given_or_scarce():
    true = np.random.default_rng(0).random((100, 4)) < 0.3
    outputs, task = torch.tensor(np.where(true, 0.25, 0.15)).logit(), eb.MultiLabel(list("abcd"))
    assert task.calibrate(outputs, names(true)).decode(outputs, []) == names(true)
    assert task.calibrate(outputs[:9], names(true[:9])) == task
    assert eb.MultiLabel(list("abcd"), thresholds=0.4).calibrate(outputs, names(true)).decode(outputs, []) == [[]] * 100


@pytest.mark.parametrize("label", ["a", [0, 1, 0], ["z"]])
def test_wrong_labels(label):
    with pytest.raises(eb.InputError):
        eb.MultiLabel([0, 1, "a"]).check(Example("", label=label), "train")


def test_rows_of_zeros_and_ones_are_not_taken_for_labels():
    with pytest.raises(eb.InputError, match="rows of 0 and 1"):
        eb.MultiLabel.from_examples([Example("a", label=[0, 1]), Example("b", label=[1, 0])])
