import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import pytest

import extrabert as eb
from extrabert.data import Example
from tests.support import moods, rated_pairs, same_weights, snapshot, three_data, train


def test_predictions_keep_input_order_and_ignore_their_neighbours(make_model):
    model, pairs = make_model(), [example.input for example in rated_pairs(300)]
    together = model.predict("joint", [*pairs, ("cat " * 60, "dog")])
    assert together[:20] == pytest.approx([model.predict("joint", [pair])[0] for pair in pairs[:20]], abs=1e-5)


def test_probabilities_name_the_labels(make_model):
    model, examples = make_model(), moods(10)
    rows = model.predict("mood", examples, probabilities=True)
    assert [sum(row.values()) for row in rows] == pytest.approx([1] * 10)
    assert [max(row, key=row.get) for row in rows] == model.predict("mood", examples)


def test_empty_inputs(make_model):
    model = make_model()
    assert model.predict("mood", []) == []
    assert math.isfinite(model.predict("joint", [("", "")])[0])
    with pytest.raises(eb.InputError, match="in a list"):
        model.predict("mood", "the cat")


def test_threads_get_their_own_answers(make_model):
    model = make_model()
    inputs = [rated_pairs(40, seed) for seed in range(8)]
    expected = [model.predict("joint", pairs) for pairs in inputs]
    model.train()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda pairs: model.predict("joint", pairs), inputs))
    assert all(ours == pytest.approx(theirs, abs=1e-6) for ours, theirs in zip(answers, expected, strict=True))


def test_the_overall_score_is_the_papers(make_model):
    model = make_model()
    phase_4 = {"mood": {"accuracy": 0.492}, "apart": {"accuracy": 0.860}, "joint": {"pearson": 0.789}}
    assert model.summarise(phase_4).overall == pytest.approx(0.749, abs=5e-4)
    data = three_data()
    assert model.evaluate_all(data)["joint"] == model.evaluate("joint", data["joint"])


def test_unlabelled_examples_predict_but_do_not_score(make_model):
    model, unlabelled = make_model(), [replace(example, label=None) for example in moods(3)]
    assert len(model.predict("mood", unlabelled)) == 3
    with pytest.raises(eb.InputError, match="example 0: it has no label"):
        model.evaluate("mood", unlabelled)


def test_training_settles_whether_a_task_takes_pairs(make_model):
    model = make_model()
    train(model, three_data())
    for task, inputs, message in [
        ("mood", [("a", "b")], "takes single texts"),
        ("joint", ["a"], "takes pairs"),
        ("apart", ("a", "b"), "takes pairs"),
        ("moood", ["a"], "'mood', 'joint', 'apart'"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            model.predict(task, inputs)


def test_any_task_name_works_and_one_task_object_can_serve_twice(make_model):
    task = eb.Regression()
    model = make_model({"train": task, "a.b": task})
    train(model, {"train": [Example("a", label=1)], "a.b": [Example("a", label=1000)]})
    assert [fitted.center for fitted in model.tasks.values()] == [1, 1000]
    assert task.center is None


def test_first_weights_are_seeded(make_model):
    assert same_weights(snapshot(make_model()), snapshot(make_model()))


def test_what_could_not_be_saved_is_refused_before_training(make_model):
    @dataclass(frozen=True)
    class Unnamed(eb.heads.MLP):
        hook: object = None

    with pytest.raises(eb.InputError, match="register_head"):
        make_model({"x": eb.Regression(head=Unnamed())})
    eb.register_head("with-hook")(Unnamed)
    with pytest.raises(eb.InputError, match="cannot be saved"):
        make_model({"x": eb.Regression(head=Unnamed(hook=print))})


def test_predict_all_answers_every_single_text_task_in_one_pass(make_model):
    model = make_model(
        {
            "first": eb.Classification(["bad", "good"]),
            "mean": eb.Regression(head=eb.heads.MLP(pooling="mean")),
            "pooler": eb.Regression(head=eb.heads.Linear(pooling="pooler")),
            "pairs": eb.Regression(pairs=True),
        }
    )
    texts = [example.text for example in moods(30)]
    texts += texts[:3]
    expected = {task: pytest.approx(model.predict(task, texts), abs=1e-5) for task in ("first", "mean", "pooler")}
    passes = []
    model.encoder.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0].ids)))
    assert model.predict_all(texts) == expected
    distinct_tokens = sum(map(len, model.encoder.tokenizer.encode(list(set(texts)))))
    assert passes in ([distinct_tokens], [distinct_tokens // 16 * 16 + 16])


def test_an_option_goes_to_the_tasks_that_take_it(make_model):
    model = make_model({"team": eb.Classification(["a", "b"]), "stars": eb.Regression(1, 5)})
    answers = model.predict_all(["cat"], probabilities=True)
    assert list(answers["team"][0]) == ["a", "b"] and answers["stars"] == model.predict("stars", ["cat"])
    with pytest.raises(eb.InputError, match="'stars' takes no option 'probabilities'"):
        model.predict("stars", ["cat"], probabilities=True)
