"""Users' own classes keep their names, fields and meaning beside the built-in ones."""

from dataclasses import dataclass

import pytest
from torch import nn

import extrabert as eb
from extrabert.data import Splits
from extrabert.heads import HEADS
from extrabert.tasks import TASKS
from tests.support import moods, train


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    for registry in (HEADS, TASKS):
        monkeypatch.setattr(registry, "_classes", dict(registry))


def test_a_classifier_with_its_own_field_score_and_targets(make_model):
    @eb.register_task("soft")
    @dataclass(frozen=True)
    class Soft(eb.Classification):
        temperature: float = 0.05

        def target(self, label):
            return super().target(label.removesuffix("!"))

        def score(self, predictions, labels):
            return {"own": 0.123}

    examples = [eb.data.Example(e.text, label=f"{e.label}!") for e in moods(40)]
    model = make_model({"mood": Soft(["bad", "good"])})
    assert train(model, {"mood": Splits(examples, examples)}).scores.overall == 0.123
    assert (model.tasks["mood"].temperature, model.tasks["mood"].tuned_temperature) == (0.05, 1)


def test_a_users_head_keeps_a_name_that_a_later_built_in_one_has(make_model, tmp_path):
    untouched = dict(HEADS)

    @eb.register_head("dense")
    @dataclass(frozen=True)
    class Own(eb.TaskHead):
        def build(self, width, outputs):
            return nn.Linear(width, outputs)

    model = make_model({"own": eb.Regression(head=Own()), "ours": eb.Regression(head=eb.heads.Dense())})
    model.save_pretrained(tmp_path)
    assert eb.MultiTaskModel.from_pretrained(tmp_path).tasks == model.tasks
    HEADS._classes = untouched
    with pytest.raises(eb.InputError, match="import the module"):
        eb.MultiTaskModel.from_pretrained(tmp_path)


def test_a_kind_that_decodes_otherwise_is_not_exported(make_model, tmp_path):
    @eb.register_task("doubled")
    @dataclass(frozen=True)
    class Doubled(eb.Regression):
        def decode(self, outputs, encoded):
            return [2 * value for value in super().decode(outputs, encoded)]

    with pytest.raises(eb.InputError, match="Override served"):
        make_model({"x": Doubled()}).export_onnx(tmp_path)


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
    report = train(model, {"x": Splits(LENGTHS, LENGTHS)}, 6, learning_rate=3e-3)
    errors = [entry.scores["x"]["error"] for entry in report.history]
    assert report.scores["x"]["error"] == min(errors) < errors[0]


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_loss_that_is_no_sum_is_refused(reduction, make_model):
    with pytest.raises(eb.InputError, match="must return the sum"):
        train(make_model({"x": eb.register_task("length")(Length)(reduction)}), {"x": LENGTHS})
