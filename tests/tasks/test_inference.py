import pytest

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import Example


def infer(labels, /, **options):
    return detect_task(
        [Example("", label=label, origin=f"f, line {n}") for n, label in enumerate(labels, 2)], **options
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a", "b"], eb.Classification(["a", "b"])),
        ([True, False], eb.Classification([False, True])),
        ([5, 1, 3, 1] * 3, eb.Classification([1, 3, 5])),
        (list(range(77)) * 3, eb.Classification(range(77))),
        ([0.5, 4, 2], eb.Regression(0.5, 4)),
        (list(range(101)) * 3, eb.Regression(0, 100)),
        (list(range(18, 80)) * 2, eb.Regression(18, 79)),
        ([250_000, 99_000, 410_000, 120_000, 180_000, 75_000], eb.Regression(75_000, 410_000)),
    ],
)
def test_the_labels_settle_the_kind(labels, expected):
    assert infer(labels) == expected


def test_the_user_overrules():
    assert infer([1, 2, 5], kind="regression", weight=2) == eb.Regression(1, 5, weight=2)
    assert infer([1, 2, 5], low=0) == eb.Regression(0, 5)
    assert infer(["b", "a"], labels=["b", "c", "a"]).labels == ("b", "c", "a")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 9, "every example has the label 'a'"),
        ([2.5] * 9, "same label"),
        ([None] * 3, "label="),
        ([f"T-{n}" for n in range(30)], "looks like ids"),
        (list(range(1000, 1030)), "looks like ids"),
        (list(range(1000, 9000, 37)), "looks like ids"),
        (["1.5", "2", "3.5", "n/a", "2"], "line 5 has the label 'n/a'.*missing="),
        ([1_031_197 + n * 7919**2 % 8_000_000 for n in range(60)], "looks like ids"),
        ([*range(1000, 1030), 1001], "looks like ids"),
        ([*map(str, range(42)), "N/A"] * 2, "'N/A' in a column of numbers"),
        (["$1.50", "$2.00", "$1.50"], "plain numbers"),
        ([f"c{n}" for n in range(10_001)] * 2, "limit of 10,000"),
    ],
)
def test_labels_that_make_no_task(labels, message):
    with pytest.raises(eb.InputError, match=message):
        infer(labels)


def test_another_files_spelling_is_matched_by_name():
    task = eb.Classification(["Billing", "3", "us", "US"])
    assert [task.target(label) for label in (" billing", 3, 3.0, "us", "US")] == [0, 1, 1, 2, 3]
    with pytest.raises(eb.InputError, match="'Us'"):
        task.target("Us")
