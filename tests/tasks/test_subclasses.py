"""Users' own classes keep their names, fields and meaning beside the built-in ones."""

import math
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import extrabert as eb
from extrabert.data import Splits
from extrabert.heads import HEADS
from extrabert.tasks import TASKS
from tests.support import moods, rated_pairs, train, unseen


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in (HEADS, TASKS):
        monkeypatch.setattr(registry, "custom", dict(registry.custom))


def test_a_classifier_with_its_own_field_score_and_targets(make_model):
    @eb.register_task("soft")
    @dataclass(frozen=True)
    class Soft(eb.Classification):
        temperature: float = 0.05
        higher_is_better = ("own",)

        def target(self, label):
            return super().target(label.removesuffix("!"))

        def score(self, predictions, labels):
            return {"own": 0.123}

    examples = [eb.data.Example(e.text, label=f"{e.label}!") for e in moods(40)]
    model = make_model({"mood": Soft(["bad", "good"])})
    assert train(model, {"mood": Splits(examples, unseen(examples))}).scores.overall == 0.123
    assert (model.tasks["mood"].temperature, model.tasks["mood"].tuned_temperature) == (0.05, 1)


def test_a_users_head_keeps_a_name_that_a_later_built_in_one_has(make_model, tmp_path):
    untouched = dict(HEADS.custom)

    @eb.register_head("dense")
    @dataclass(frozen=True)
    class Own(eb.TaskHead):
        def build(self, width, outputs):
            return nn.Linear(width, outputs)

    model = make_model({"own": eb.Regression(head=Own()), "ours": eb.Regression(head=eb.heads.Dense())})
    model.save_pretrained(tmp_path)
    assert eb.MultiTaskModel.from_pretrained(tmp_path).tasks == model.tasks
    HEADS.custom = untouched
    with pytest.raises(eb.InputError, match="import the module"):
        eb.MultiTaskModel.from_pretrained(tmp_path)


def test_a_kind_that_decodes_otherwise_is_not_exported(make_model, tmp_path):
    @eb.register_task("doubled")
    @dataclass(frozen=True)
    class Doubled(eb.Regression):
        def decode(self, outputs, encoded):
            return [2 * value for value in super().decode(outputs, encoded)]

    model = make_model({"x": Doubled()})
    model.export_onnx(tmp_path)
    assert not (tmp_path / "model.onnx").exists()
    exported = eb.ExportedModel.from_pretrained(tmp_path)
    assert exported.predict("x", ["a cat"]) == pytest.approx(model.predict("x", ["a cat"]), abs=1e-4)


@dataclass(frozen=True)
class Length(eb.Task):
    reduction: str = "sum"
    outputs = 1
    lower_is_better = ("error",)

    def target(self, label):
        return float(label)

    def loss(self, outputs, targets):
        return nn.functional.mse_loss(outputs[:, 0], targets, reduction=self.reduction)

    def decode(self, outputs, encoded):
        return outputs[:, 0].tolist()

    def score(self, predictions, labels):
        return {"error": sum(abs(a - b) for a, b in zip(predictions, labels, strict=True)) / len(labels)}


LENGTHS = [eb.data.Example(e.text, label=len(e.text.split())) for e in moods(64)]


def test_a_kind_that_is_scored_by_an_error_ends_on_its_least(make_model):
    model = make_model({"x": eb.register_task("length")(Length)()})
    report = train(model, {"x": Splits(LENGTHS, unseen(LENGTHS))}, 6, learning_rate=3e-3)
    errors = [entry.scores["x"]["error"] for entry in report.history]
    assert report.scores["x"]["error"] == min(errors) < errors[0]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_loss_that_is_no_sum_is_refused(reduction, make_model):
    with pytest.raises(eb.InputError, match="must return the sum"):
        train(make_model({"x": eb.register_task("length")(Length)(reduction)}), {"x": LENGTHS})


@pytest.mark.parametrize(
    ("method", "mistake", "message"),
    [
        ("loss", lambda self, outputs, targets: (outputs - targets).square().sum(), "every output against every"),
        ("loss", lambda self, outputs, targets: (outputs[:, 0].gt(0).float() - targets).abs().sum(), "no gradient"),
        ("fit", lambda self, examples: None, "fit must return the task"),
        ("decode", lambda self, outputs, encoded: [0], "one answer for each example"),
        ("lower_is_better", True, "must name scores"),
    ],
)
def test_a_mistake_in_a_kind_is_named(method, mistake, message, make_model, monkeypatch):
    monkeypatch.setattr(Length, method, mistake)
    with pytest.raises(eb.InputError, match=message):
        train(make_model({"x": eb.register_task("length")(Length)()}), {"x": Splits(LENGTHS, unseen(LENGTHS))})


@pytest.mark.parametrize(
    "name",
    [
        "mae",
        "MAE",
        "dev_rmse",
        "log loss",
        "error_rate",
        "logloss",
        "sMAPE",
        "MeanAbsoluteError",
        "brier_score",
        "cross_entropy",
    ],
)
def test_an_error_by_a_usual_name_needs_no_mention(name):
    assert Length().headline({name: 3.0}) == 0.25


@pytest.mark.parametrize(
    "name", ["f1", "exact", "accuracy_score", "error_detection_f1", "neg_mae", "negative log loss"]
)
def test_other_standard_scores_are_no_errors(name):
    assert Length().headline({name: 0.9}) == 0.9


@pytest.mark.parametrize("name", ["answer", "gloss", "distance", "one_minus_error", "accuracy_drop", "neg_f1"])
def test_a_score_of_unknown_direction_is_refused_before_training(name, make_model, monkeypatch):
    monkeypatch.setattr(Length, "score", lambda self, predictions, labels: {name: 3.0})
    model, data = make_model({"x": eb.register_task("length")(Length)()}), {"x": Splits(LENGTHS, unseen(LENGTHS))}
    with pytest.raises(eb.InputError, match="higher_is_better"):
        train(model, data)
    assert model.untrained == {"x"}
    for declared, overall in [("higher_is_better", 3.0), ("lower_is_better", 0.25)]:
        monkeypatch.setattr(Length, declared, (name,))
        assert train(model, data, max_steps=1).scores.overall == overall


@pytest.mark.parametrize(("state", "message"), [({"step": 3}, "dict of tensors"), ({"a": torch.ones(1)}, "load_state")])
def test_a_strategy_whose_state_could_not_come_back_is_refused_at_once(state, message, make_model, tmp_path):
    class Forgetful(eb.Strategy):
        steps = 0

        def loss_weights(self, step):
            self.steps += 1
            return super().loss_weights(step)

        def state_dict(self):
            return state if self.steps else {}

    model, strategy = make_model({"x": eb.Regression()}), Forgetful()
    with pytest.raises(eb.InputError, match=message):
        eb.MultiTaskTrainer(model, strategy, batch_size=4).fit({"x": LENGTHS}, checkpoint=tmp_path)
    assert strategy.steps == 1


@pytest.mark.parametrize("errors", [[0.2, math.nan, 0.5], [math.nan, 0.2, math.nan]])
def test_a_regressions_own_score_chooses_the_weights_and_nan_never_does(errors, make_model):
    scores = iter([1.0, *errors])  # The first is for the trial before training.

    @eb.register_task("own_error")
    class Own(eb.Regression):
        def score(self, predictions, labels):
            return {"rmse": next(scores, 1.0)}

    report = train(make_model({"own": Own()}), {"own": Splits(rated_pairs(8), rated_pairs(4, 1))}, 3)
    assert report.best is report.history[errors.index(0.2)]


def test_a_number_that_was_read_as_text_points_to_the_cause():
    with pytest.raises(eb.InputError, match="when one is not a plain number"):
        eb.Regression().target("4")
