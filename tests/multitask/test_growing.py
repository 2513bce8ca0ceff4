import copy
import json
from importlib.util import find_spec

import pytest
import torch

import extrabert as eb
from extrabert.data import Example, Splits
from tests.cli.test_cli import cli
from tests.model.test_families import random_checkpoint
from tests.serving.test_engines import approximately
from tests.serving.test_standalone_graph import served
from tests.support import AtStep, encode, moods, rated_pairs, same_weights, snapshot, tagged, topics, train

QUIET = {"progress": False}
TEXTS = [example.text for example in moods(40, 7)]


def animals(count, seed=0):
    """Which comes first, which no mean of the words can say."""
    rows = [(e.text, ("cat", "dog")[:: 1 - 2 * (at // 2 % 2)]) for at, e in enumerate(moods(count, seed))]
    return [Example(f"{first} {text} {last}", label=first) for text, (first, last) in rows]


def branched(folder, tiny, family="bert", device="cpu"):
    """Four tasks: on the shared top, and with one, two and all of the layers as their own, all with other weights."""
    if family != "bert":
        random_checkpoint(folder, tiny, family)
    encoder = eb.BertEncoder.from_pretrained(tiny if family == "bert" else folder, precision="fp32", device=device)
    counts = {"shared": 0, "one": 1, "also one": 1, "all": len(encoder.layers)}
    model = eb.MultiTaskModel(encoder, {name: eb.Classification(["bad", "good"]) for name in counts})
    before = model.predict_all(TEXTS, probabilities=True)
    for name, count in counts.items():
        model.give_own_layers(name, count)
    assert model.predict_all(TEXTS, probabilities=True) == approximately(before)
    with torch.no_grad():
        for weight in model.branches.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(id(weight) % 99)).to(
                device
            )
    return model


@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet"])
def test_a_task_answers_as_a_whole_model_with_its_layers_would(family, tiny, tmp_path, device):
    model = branched(tmp_path, tiny, family, device)
    model.save_pretrained(tmp_path / "model")
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path / "model", precision="fp32", device=device)
    assert loaded.own_layers == model.own_layers
    together = loaded.predict_all(TEXTS, probabilities=True)
    for name, count in model.own_layers.items():
        whole = eb.MultiTaskModel(copy.deepcopy(model.encoder), {name: model.tasks[name]})
        whole.heads[0].load_state_dict(model.head(name).state_dict())
        whole.encoder.layers[len(model.encoder.layers) - count :].load_state_dict(model.branch(name).state_dict())
        assert together[name] == approximately(whole.predict(name, TEXTS, probabilities=True))


def test_the_trunk_runs_once_and_one_task_runs_only_its_own_layers(tiny, tmp_path):
    model, calls = branched(tmp_path, tiny), []
    for name, module in model.named_modules():
        if name.endswith(("qkv", "words")):
            module.register_forward_hook(lambda *_, name=name: calls.append(name))
    model.predict_all(TEXTS[:3], ["shared", "one", "also one"])
    assert len(calls) == len(set(calls)) == 5
    calls.clear()
    model.predict("one", TEXTS[:3])
    assert calls == ["encoder.embeddings.words", "encoder.layers.0.qkv", "branches.1.0.qkv"]


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_own_layers_are_exported(family, tiny, tmp_path):
    from transformers import AutoModel

    model = branched(tmp_path, tiny, family)
    model.remove_task("also one")
    expected = model.predict_all(TEXTS, probabilities=True)
    model.export_onnx(tmp_path / "onnx")
    for backend in ["onnx", "openvino"][: 1 + bool(find_spec("openvino"))]:
        fast = eb.ExportedModel.from_pretrained(tmp_path / "onnx", backend=backend, precision="fp32")
        assert fast.predict_all(TEXTS, probabilities=True) == approximately(expected)
        for name in model.tasks:
            assert fast.predict(name, TEXTS[:1], probabilities=True) == approximately(expected[name][:1])
    assert served(tmp_path / "onnx", "one", TEXTS)[0][:, 1] == pytest.approx(
        [p["good"] for p in expected["one"]], abs=1e-4
    )
    assert model.export_onnx(tmp_path / "int8", ["one"], int8=True) < 0.1
    model.save_pretrained(tmp_path / "model")
    assert AutoModel.from_pretrained(tmp_path / "model").config.num_hidden_layers == len(model.encoder.layers)
    shown = json.loads(cli("inspect", tmp_path / "model", "--json").stdout)["tasks"]
    assert (shown["shared"]["added_time"], shown["all"]["added_time"]) == (0, 1)
    assert shown["shared"]["megabytes"] < shown["one"]["megabytes"] < shown["all"]["megabytes"]


def test_transformers_gets_the_tasks_own_layers(tiny, tmp_path):
    from transformers import pipeline

    model = branched(tmp_path, tiny)
    model.export_transformers(tmp_path, "one")
    [theirs] = pipeline("text-classification", str(tmp_path), device="cpu", top_k=None)(TEXTS[:1])
    assert [{x["label"]: x["score"] for x in theirs}] == approximately(
        model.predict("one", TEXTS[:1], probabilities=True)
    )


def test_joint_training_sends_each_gradient_to_its_own_layers(tiny, tmp_path):
    model = branched(tmp_path, tiny)
    items = encode(model, {"one": moods(4)})["one"]
    model([{"one": item, "all": item} for item in items])["one"].sum().backward()
    reached = {
        name.rpartition(".qkv")[0] for name, w in model.named_parameters() if "qkv" in name and w.grad is not None
    }
    assert reached == {"encoder.layers.0", "branches.1.0"}
    before = snapshot(model)
    train(model, {name: moods(16) for name in model.tasks}, strategy=eb.PCGrad())
    assert not any(torch.equal(before[key], value) for key, value in snapshot(model).items() if "qkv.weight" in key)


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_task_that_is_added_later_learns_and_changes_no_old_answer(tiny, precision, tmp_path):
    model = eb.train({"mood": moods(200)}, tiny, 3, learning_rate=3e-3, precision=precision, **QUIET)
    before, weights = model.predict("mood", TEXTS, probabilities=True), snapshot(model.encoder)
    data, options = {"first": animals(600), "tags": tagged(100)}, {"learning_rate": 3e-3, **QUIET}
    heads_only = eb.train(data, copy.deepcopy(model), 10, own_layers=0, **options)
    eb.train(data, model, 10, out=tmp_path, **options)

    assert (model.own_layers, set(heads_only.own_layers.values())) == ({"mood": 0, "first": 2, "tags": 2}, {0})
    assert same_weights(weights, snapshot(model.encoder))
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path, precision=precision)
    assert loaded.predict("mood", TEXTS, probabilities=True) == before
    assert loaded.predict_all(TEXTS, probabilities=True)["mood"] == before
    scores = [each.evaluate("first", animals(200, 5))["accuracy"] for each in (loaded, heads_only)]
    assert scores[0] > 0.95 > scores[1]


def test_adding_a_task_resumes_exactly(tiny, tmp_path):
    old = eb.train({"mood": moods(100)}, tiny, 1, **QUIET)

    def stop():
        raise KeyboardInterrupt

    def run(**options):
        return eb.train({"alike": rated_pairs(200)}, copy.deepcopy(old), 3, keep_best=None, **QUIET, **options)

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, callbacks=[AtStep(7, stop)], checkpoint_minutes=0)
    resumed = run(out=tmp_path, resume=True)
    assert resumed.own_layers["alike"] == 2
    assert same_weights(snapshot(resumed), snapshot(run()))


def test_new_labels_are_never_chosen_until_they_are_learnt(make_model):
    tasks = {"mood": eb.Classification(["bad", "good"]), "topics": eb.MultiLabel(["cat", "dog"])}
    model = make_model(tasks | {"stars": eb.Regression()})
    before = model.predict_all(TEXTS, list(tasks))
    model.add_labels("mood", ["odd"])
    model.add_labels("topics", ["film"])
    assert model.predict_all(TEXTS, list(tasks)) == before
    assert train(model, {"topics": topics(20)}).steps
    for name, labels, message in [("stars", ["a"], "can be added to"), ("mood", ["odd"], "listed once")]:
        with pytest.raises(eb.InputError, match=message):
            model.add_labels(name, labels)


def test_training_adds_a_new_class_and_keeps_the_old_ones(tiny):
    model = eb.train({"mood": moods(200)}, tiny, 5, learning_rate=3e-3, **QUIET)
    neutral = [Example(e.text.rpartition(" ")[0], label="neutral") for e in moods(100, 3)]
    with pytest.raises(eb.InputError, match="not among the task's"):
        eb.train({"mood": neutral}, model, 1, **QUIET)
    eb.train({"mood": Splits(moods(100, 2) + neutral)}, model, 10, learning_rate=3e-3, **QUIET)
    assert model.tasks["mood"].labels == ("bad", "good", "neutral")
    assert model.evaluate("mood", moods(100, 8) + neutral[:20])["accuracy"] > 0.9


def test_renaming_keeps_all_else(tiny, tmp_path):
    model = eb.train({"a": moods(100), "b": topics(100)}, tiny, 1, own_layers={"a": 1}, keep_best=None, **QUIET)
    answers, scores = model.predict("a", TEXTS, confidence=True), model.scores["a"]
    model.rename_task("a", "mood")
    model.save_pretrained(tmp_path)
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path)
    assert (loaded.own_layers, loaded.scores["mood"]) == ({"mood": 1, "b": 0}, scores)
    assert loaded.predict("mood", TEXTS, confidence=True) == answers
    for change, message in [
        (lambda: model.rename_task("mood", "b"), "name of its own"),
        (lambda: model.give_own_layers("b", 3), "has 2 layers"),
        (lambda: model.give_own_layers("mood", 0), "replace_task"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            change()
