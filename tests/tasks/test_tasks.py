import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

import extrabert as eb
from extrabert.data import Example


def fitted(task, labels):
    return task.fit([Example("", label=label) for label in labels])


def loss_of(task, outputs, labels):
    return task.loss(torch.tensor(outputs)[:, None], torch.tensor(np.array([task.target(x) for x in labels]))).item()


@pytest.mark.parametrize("seed", range(10))
def test_class_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    names = list("abcdef")[: rng.integers(2, 7)]
    true, predicted = rng.choice(names, (2, rng.integers(8, 60))).tolist()
    assert eb.Classification([*names, "unused"]).score(predicted, true) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, predicted),
            "macro_f1": metrics.f1_score(true, predicted, average="macro"),
            "matthews": metrics.matthews_corrcoef(true, predicted),
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_regression_scores_equal_references(seed):
    true, predicted = np.random.default_rng(seed).normal(size=(2, 30)).round(1)
    assert eb.Regression().score(predicted, true) == pytest.approx(
        {
            "pearson": stats.pearsonr(true, predicted).statistic,
            "spearman": stats.pearsonr(stats.rankdata(true), stats.rankdata(predicted)).statistic,
            "mean_error": metrics.mean_absolute_error(true, predicted),
        }
    )


def test_undefined_correlations_are_zero():
    assert eb.Regression().score([1.0, 1.0], [0, 2]) == {"pearson": 0, "spearman": 0, "mean_error": 1}
    assert eb.Classification([0, 1]).score([1, 1], [0, 1])["matthews"] == 0


@pytest.mark.parametrize("labels", [[3.8], [3.8, 1, 0]])
def test_regression_neither_broadcasts_nor_rounds(labels):
    task = fitted(eb.Regression(0, 5, raw_loss=True), [0, 1, 5])
    exact = [float(task.target(label)) for label in labels]
    assert task.decode(torch.tensor(exact)[:, None], []) == pytest.approx(labels, abs=1e-6)
    assert loss_of(task, exact, labels) == 0
    assert loss_of(task, [0.0] * len(labels), labels) == pytest.approx(sum((label - 2) ** 2 for label in labels))


def test_the_default_loss_does_not_depend_on_scale():
    small, large = [1, 2, 6], [1e9 + 1e5, 1e9 + 2e5, 1e9 + 6e5]
    outputs = [0.3, -1.0, 0.5]
    expected = loss_of(fitted(eb.Regression(), small), outputs, small)
    assert loss_of(fitted(eb.Regression(), large), outputs, large) == pytest.approx(expected)


def test_regression_reaches_both_ends_and_no_further():
    assert fitted(eb.Regression(0, 5), [0, 5]).decode(torch.tensor([[-1.1], [1.1]]), []) == [0, 5]


def test_the_papers_sigmoid_and_raw_loss():
    task = fitted(eb.Regression(0, 5, sigmoid=True, raw_loss=True), [1, 4, 4.5])
    expected = 5 / (1 + np.exp(-0.7))
    assert task.decode(torch.tensor([[0.7]]), []) == pytest.approx([expected])
    assert loss_of(task, [0.7], [4]) == pytest.approx((expected - 4) ** 2, rel=1e-4)


def test_a_second_fit_keeps_the_scale_that_the_head_learnt():
    task = fitted(eb.Regression(), [1, 2, 3])
    assert fitted(task, [100, 900]) == task


def test_constant_labels_give_finite_targets():
    assert fitted(eb.Regression(), [0.1] * 3).target(0.1) == pytest.approx(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: eb.Classification(3),
        lambda: eb.Classification("ab"),
        lambda: eb.Classification(["only"]),
        lambda: eb.Classification(["a", "a"]),
        lambda: eb.Classification(["a", None]),
        lambda: eb.Regression(5, 0),
        lambda: eb.Regression(sigmoid=True),
        lambda: eb.Regression(weight=-1),
        lambda: eb.Regression(0, 5).check(Example("", label=5.1), "train"),
        lambda: eb.Regression().target(float("nan")),
        lambda: eb.Regression().target("high"),
        lambda: eb.Regression(head=eb.heads.Siamese(), pairs=False),
    ],
)
def test_wrong_arguments(make):
    with pytest.raises(eb.InputError):
        make()
