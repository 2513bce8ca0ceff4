"""Files that a release wrote must open in every later one. Never write these fixtures again: add new ones."""

import json
import shutil
from pathlib import Path

import pytest

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.data.learnt_rows import row_keys
from tests.support import ROOT, moods, unseen
from tests.training.test_resume import interrupt

FIXTURES = ROOT / "tests/fixtures"
TEXTS = ["the film was good", "a dull dog"]
PAIRS = [("a fine cat", "a lovely cat"), ("it is bad", "it is great")]


def answers(model):
    return [row["good"] for row in model.predict("mood", TEXTS, probabilities=True)] + model.predict("score", PAIRS)


def fit(model, **options):
    rows = [Example(text, label=label) for text, label in zip(TEXTS, ["good", "bad"], strict=True)] * 4
    scores = [Example(*pair, label=label) for pair, label in zip(PAIRS, [4.5, 1], strict=True)] * 4
    trainer = eb.MultiTaskTrainer(model, eb.Uncertainty(), batch_size=8, progress=False, **options)
    return trainer.fit({"mood": Splits(rows, rows), "score": scores}, 3, checkpoint="checkpoint-1", resume=True)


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


ROWS = [Example(f"{e.text} {number}", label=e.label) for number, e in enumerate(moods(300))]
HELD_OUT = json.loads((FIXTURES / "answers-1-held-out.json").read_text())
AS_STORED = {"device": "cpu", "precision": "fp32"}


def learnt_rows(model):
    keys = row_keys(ROWS, labelled=True)
    return model.encoder.learnt_rows.may_include(keys) | model.provenance["mood"].learnt_rows.may_include(keys)


@pytest.mark.parametrize("load", [str, eb.MultiTaskModel.from_pretrained])
def test_the_dev_rows_of_format_1_stay_out_of_training(load, model):
    start = load("model-1-held-out")
    for folder in ("second", "third"):
        trained = eb.train({"mood": ROWS}, start, max_steps=1, seed=3, out=folder, progress=False)
        assert (~learnt_rows(trained)).nonzero()[0].tolist() == HELD_OUT["dev"]
        assert trained.report.tasks["mood"].dev_examples == len(HELD_OUT["dev"])
        start = load(folder)


def test_format_1_is_saved_again_with_its_answers_and_without_its_checksums(model):
    eb.MultiTaskModel.from_pretrained("model-1-held-out").save_pretrained("again")
    again = eb.MultiTaskModel.from_pretrained("again", **AS_STORED)
    chances = [row["good"] for row in again.predict("mood", ROWS[:3], probabilities=True)]
    assert chances == pytest.approx(HELD_OUT["answers"], abs=1e-5)
    checksums = json.loads((FIXTURES / "model-1-held-out/extrabert.json").read_text())["held_out"]["mood"]
    assert not any(str(n) in path.read_text() for path in Path("again").glob("*.json") for n in checksums)
    assert eb.train({"other": ROWS}, "again", max_steps=1, progress=False).scores is None
    assert eb.train({"other": moods(300, 1)}, "again", max_steps=1, progress=False).scores is not None


def test_a_stopped_train_call_of_format_1_resumes_on_its_own_dev_rows(model):
    options = {"max_steps": 4, "out": "run-1", "resume": True, "progress": False, **AS_STORED}
    with pytest.raises(KeyboardInterrupt):
        eb.train({"mood": ROWS}, "model-1", callbacks=interrupt(4), **options)
    trained = eb.train({"mood": ROWS}, "model-1", **options)
    assert trained.report.steps == 4 and (~learnt_rows(trained)).nonzero()[0].tolist() == HELD_OUT["dev"]


def test_a_comparison_of_format_1_takes_another_seed(model):
    stored = json.loads((FIXTURES / "comparison-1/comparison.json").read_text())["trials"]
    data, options = {"a": ROWS[:150], "b": ROWS[150:]}, {"out": "comparison-1", "resume": True, "progress": False}
    trials = eb.compare(data, "model-1", max_steps=1, seeds=3, **options, **AS_STORED).trials
    assert len(trials) == 9 and [vars(trial) for trial in trials[:6]] == stored


def test_a_model_of_format_2(model):
    model = eb.MultiTaskModel.from_pretrained("model-2", **AS_STORED)
    stored = json.loads((FIXTURES / "answers-2.json").read_text())
    assert answers(model) == pytest.approx(stored["answers"], abs=1e-5)
    assert model.encoder.embed(TEXTS).flatten().tolist() == pytest.approx(stored["vectors"], abs=1e-5)
    assert (~learnt_rows(model)).nonzero()[0].tolist() == stored["dev"]
    assert model.provenance["mood"].reading.missing == ("?",) and model.encoder.stored_heads["words"]


def test_a_model_of_format_1_scores_a_new_dev_set_beside_its_old_file(model):
    new = unseen(ROWS[:200])
    trained = eb.train({"mood": ROWS}, "model-1-held-out", dev={"mood": new}, max_steps=1, progress=False)
    assert trained.report.tasks["mood"].dev_examples > 170


def test_a_training_of_format_1_that_recorded_no_rows_is_not_trusted(model, caplog):
    assert eb.train({"mood": ROWS}, "model-1", max_steps=1, progress=False).scores is None
    assert eb.train({"other": ROWS}, "model-1", max_steps=1, progress=False).scores and "no record" in caplog.text


def search_answers(model):
    confidences = [confidence for _, confidence in model.predict("mood", TEXTS, confidence=True, accuracy=0.6)]
    return answers(model) + confidences + model.embed(TEXTS, task="search").flatten().tolist()


def test_a_model_of_format_2_with_own_layers_and_its_export_of_format_1(model):
    stored = json.loads((FIXTURES / "answers-2-grown.json").read_text())
    model = eb.MultiTaskModel.from_pretrained("model-2-grown", **AS_STORED)
    assert model.own_layers == {"mood": 0, "search": 0, "score": 1}
    for loaded in (model, eb.ExportedModel.from_pretrained("export-1")):
        assert search_answers(loaded) == pytest.approx(stored, abs=1e-4)
        assert loaded.tasks == model.tasks and loaded.scores == model.scores
