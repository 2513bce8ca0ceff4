"""Files that a release wrote must open in every later one. Never write these fixtures again: add new ones."""

import json
import shutil

import pytest

import extrabert as eb
from extrabert.data import Example, Splits
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"
TEXTS = ["the film was good", "a dull dog"]
PAIRS = [("a fine cat", "a lovely cat"), ("it is bad", "it is great")]


def answers(model):
    return [row["good"] for row in model.predict("mood", TEXTS, probabilities=True)] + model.predict("score", PAIRS)


def fit(model, **options):
    moods = [Example(text, label=label) for text, label in zip(TEXTS, ["good", "bad"], strict=True)] * 4
    scores = [Example(*pair, label=label) for pair, label in zip(PAIRS, [4.5, 1], strict=True)] * 4
    trainer = eb.MultiTaskTrainer(model, eb.Uncertainty(), batch_size=8, progress=False, **options)
    return trainer.fit({"mood": Splits(moods, moods), "score": scores}, 3, checkpoint="checkpoint-1", resume=True)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))
    return eb.MultiTaskModel.from_pretrained("model-1", device="cpu", precision="fp32")


def test_a_model_of_format_1(model):
    assert answers(model) == pytest.approx(json.loads((FIXTURES / "answers-1.json").read_text()), abs=1e-5)
    assert model.tasks["mood"].labels == ("bad", "good") and model.tasks["score"].takes_pairs
    assert list(model.scores.tasks) == ["mood", "score"] and model.columns["mood"]["text"] == "body"


def test_a_checkpoint_of_format_1(model):
    stored = json.loads((FIXTURES / "checkpoint-1/checkpoint.json").read_text())["progress"]["curves"]
    resumed = []

    class AtTheStart(eb.Callback):
        def on_start(self, report, total_steps):
            resumed.extend(answers(model))

    report = fit(model, callbacks=[AtTheStart()])
    assert resumed == pytest.approx(json.loads((FIXTURES / "checkpoint-answers-1.json").read_text()), abs=1e-5)
    assert (stored["steps"], report.steps) == (2, 6)
    assert [entry.tasks for entry in report.losses[:2]] == [entry["tasks"] for entry in stored["losses"]]
