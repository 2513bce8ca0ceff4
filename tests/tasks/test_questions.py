import random

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchmetrics.functional.text import squad

import extrabert as eb
from extrabert.data import Example
from tests.support import questions, train


@pytest.fixture
def tokenizer(tiny):
    return eb.BertEncoder.from_pretrained(tiny, max_length=20).tokenizer


@pytest.mark.parametrize("before", range(0, 60, 3))
@pytest.mark.parametrize("after", [0, 25])
def test_an_answer_anywhere_in_a_long_passage_is_trained_and_found(before, after, tokenizer):
    passage = "cat  " * before + "Very GOOD dogs" + " it" * after
    example = Example("a film", passage, [{"text": "Very GOOD dogs", "answer_start": 5 * before}])
    task = eb.QuestionAnswering(unanswerable=True)
    targets = np.concatenate([item.targets for item in task.encode([example], tokenizer, labelled=True)])
    # What a perfect head would give, a little surer of an answer than of none.
    outputs = torch.tensor(targets[:, :2] * (9.0 - targets[:, 2:]))
    assert task.decode(outputs, task.encode([example], tokenizer, labelled=False)) == [
        {"text": "Very GOOD dogs", "start": 5 * before, "end": 5 * before + 14}
    ]


def test_an_answer_may_be_as_long_as_those_in_training(tiny):
    answer = "the cat " * 20 + "naps"
    example = Example("a film", f"it it {answer} it", answer)
    task, tokenizer = eb.QuestionAnswering().fit([example]), eb.BertEncoder.from_pretrained(tiny).tokenizer
    [item] = task.encode([example], tokenizer, labelled=True)
    outputs = torch.tensor(item.targets[:, :2] * 9.0)
    assert task.decode(outputs, task.encode([example], tokenizer, labelled=False))[0]["text"] == answer
    assert eb.QuestionAnswering(longest_answer=5).fit([example]).longest_answer == 5
    assert eb.QuestionAnswering().fit(questions(4)).longest_answer == 30


def test_an_answer_that_no_window_holds_is_learnt_in_parts(tokenizer):
    answer = "cat " * 24 + "dog"
    items = eb.QuestionAnswering().encode([Example("a", answer, answer)], tokenizer, labelled=True)
    assert len(items) > 1 and all(item.targets[1, 0] and item.targets[-1, 1] for item in items)


def test_no_answer_only_where_training_had_such(tokenizer):
    outputs = torch.tensor([[5.0, 5.0], [0, 0], [1, 1]])
    for examples, expected in [(questions(4), ""), (questions(4)[1:], "cat")]:
        task = eb.QuestionAnswering().fit(examples)
        assert (
            task.decode(outputs, task.encode([Example("a", "the cat")], tokenizer, labelled=False))[0]["text"]
            == expected
        )


def test_an_answer_never_ends_before_it_starts_nor_runs_too_long(tokenizer):
    task = eb.QuestionAnswering(longest_answer=2)
    encoded = task.encode([Example("a", "the cat is good")], tokenizer, labelled=False)
    for rows, expected in [([[0, 9], [1, 0], [8, 2], [0, 0]], "is"), ([[9, 0], [0, 2], [1, 0], [0, 8]], "the cat")]:
        assert task.decode(torch.tensor([[0.0, 0], *rows]), encoded)[0]["text"] == expected


def test_the_loss_is_each_windows_cross_entropy(tokenizer):
    task = eb.QuestionAnswering()
    items = task.encode(questions(8, longest=20), tokenizer, labelled=True)
    targets = [torch.tensor(item.targets) for item in items]
    outputs = [torch.randn(len(part), 2, generator=torch.Generator().manual_seed(0)) * 50 for part in targets]
    expected = sum(
        functional.cross_entropy(a.T, b[:, :2].int().argmax(0)) for a, b in zip(outputs, targets, strict=True)
    )
    assert len(items) > 8
    torch.testing.assert_close(task.loss(torch.cat(outputs), torch.cat(targets)), expected)


@pytest.mark.parametrize("seed", range(30))
def test_scores_equal_squads(seed):
    rng = random.Random(seed)
    words = ["The", "a", "cat,", "Cat", "an-d", "é"]
    given, *right = (" ".join([*rng.choices(words, k=rng.randint(0, 3)), rng.choice(words[2:])]) for _ in "abc")
    expected = squad({"prediction_text": given, "id": "1"}, {"answers": {"text": right}, "id": "1"})
    scores = eb.QuestionAnswering().score([{"text": given}], [right])
    assert scores == pytest.approx({name: float(value) / 100 for name, value in expected.items()})


def test_only_an_empty_answer_matches_a_question_without_one():
    answers = [{"text": text} for text in ("", "cat", "", "cat")]
    assert eb.QuestionAnswering().score(answers, [[], [], "cat", "a cat"]) == {"f1": 0.5, "exact_match": 0.5}


@pytest.mark.parametrize(
    "label",
    [
        "cat ",
        ["cat"],
        {"text": "cat", "answer_start": "2"},
        {"text": "cat", "answer_start": 2.0},
        {"text": ["cat"], "answer_start": [2]},
        {"text": "cat", "start": 2, "end": 5},
    ],
)
def test_the_forms_of_a_label_agree(label, tokenizer):
    examples = [Example("it", "a cat naps", each) for each in (label, [{"text": "cat", "answer_start": 2}])]
    first, second = eb.QuestionAnswering().encode(examples, tokenizer, labelled=True)
    assert first.targets.tolist() == second.targets.tolist() and first.targets[2].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ([{"text": "cat", "answer_start": 3}], r"\(id q9\): the answer 'cat' to 'Who naps\?' is not at answer_start 3"),
        ([{"text": "cat", "answer_start": -8}], "not at answer_start -8"),
        ("dog", "not in its passage"),
        (7, "its label is 7"),
    ],
)
def test_a_wrong_answer_names_its_question(label, message, make_model):
    with pytest.raises(eb.InputError, match=message):
        train(make_model({"qa": eb.QuestionAnswering()}), {"qa": [Example("Who naps?", "a cat naps", label, "q9")]})


def test_an_answer_without_a_start_is_found_as_whole_words(tokenizer):
    [item] = eb.QuestionAnswering().encode([Example("it", "cats and a\xa0cat", "a cat")], tokenizer, labelled=True)
    [word] = eb.QuestionAnswering().encode([Example("it", "cats and a cat", "cat")], tokenizer, labelled=True)
    assert item.targets[:, :2].argmax(0).tolist() == [4, 5] and word.targets[:, :2].argmax(0).tolist() == [5, 5]


@pytest.mark.parametrize("start", [14, 13], ids=["counting the space", "typed after the comma"])
def test_an_unquoted_passage_that_starts_with_a_space(start, make_model, tmp_path):
    (tmp_path / "a.csv").write_text(
        f'question,context,answer,answer_start\n "Who, then?", the film was good,good,{start}\n'
    )
    [example] = eb.data.read(tmp_path / "a.csv")
    assert example.texts == ("Who, then?", " the film was good")
    assert "f1" in make_model({"x": eb.QuestionAnswering()}).evaluate("x", [example])
