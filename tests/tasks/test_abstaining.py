import json
from dataclasses import replace

import numpy as np
import pytest

import extrabert as eb
from extrabert.decoding.familiarity import Familiarity
from extrabert.decoding.sentence_vectors import normalised
from extrabert.tasks.calibration import fit_cutoffs
from tests.cli.test_cli import cli, write_csv


@pytest.mark.parametrize("asked", [0.8, 0.9, 0.97])
def test_a_cutoff_holds_on_new_answers(asked):
    random, accuracies = np.random.default_rng(0), []
    for _ in range(20):
        dev, test = random.beta(3, 1, 1000), random.beta(3, 1, 20_000)
        task = eb.Classification(["a", "b"], tuned_cutoffs=fit_cutoffs(dev, random.random(1000) < dev))
        if task.tuned_cutoffs[-1][1] >= asked:
            accuracies.append(test[test >= task.cutoff(asked)].mean())
    assert np.mean(accuracies) == pytest.approx(asked, abs=0.01)


def test_familiarity_knows_its_clusters_and_keeps_no_single_vector():
    random = np.random.default_rng(0)
    topics = random.normal(5, 1, (12, 32))
    train, new, other = (
        (topics[random.integers(*which, 400)] + random.normal(0, 0.3, (400, 32))).astype(np.float32)
        for which in [(0, 8), (0, 8), (8, 12)]
    )
    train[0] = other[0]
    familiarity = Familiarity.from_text(Familiarity.fit(train).to_text())
    assert (familiarity(new) == 1).mean() > 0.95
    assert (familiarity(other) == 0).mean() > 0.99
    for view in (familiarity.from_zero, familiarity.from_mean):
        assert (1 - normalised(train - view.origin) @ normalised(view.centres).T).min() > 2e-4
    alike = np.ones((64, 32), np.float32)
    assert Familiarity.fit(alike)(alike).tolist() == [1] * 64


@pytest.fixture(scope="module")
def banking(real_data, from_hub, tmp_path_factory):
    """With five teams, a softmax alone is sure of many texts that have nothing to do with banks."""
    train, test = (eb.data.read(real_data / f"banking77/{part}.csv") for part in ("train", "test"))
    intents = sorted({example.label for example in train})
    train, test = ([replace(e, label=f"team {intents.index(e.label) // 16}") for e in part] for part in (train, test))
    folder, encoder = tmp_path_factory.mktemp("banking"), from_hub("sentence-transformers/all-MiniLM-L6-v2")
    return eb.train({"team": train[::2]}, encoder, out=folder, frozen=True, progress=False), folder, test[::2]


def test_an_accuracy_that_is_asked_for_holds_and_other_texts_are_left_blank(banking, real_data):
    model, folder, test = banking
    answers = model.predict("team", test, accuracy=0.95)
    given = [answer == example.label for answer, example in zip(answers, test, strict=True) if answer is not None]
    assert np.mean(given) == pytest.approx(0.95, abs=0.02)
    assert len(given) > len(test) / 2
    reviews = [example.text for example in eb.data.sst5(real_data / "cs224n").dev]
    assert np.mean([answer is not None for answer in model.predict("team", reviews, accuracy=0.9)]) < 0.02
    assert np.mean([max(row.values()) > 0.9 for row in model.predict("team", reviews, probabilities=True)]) > 0.02
    assert "Coverage against accuracy" in (folder / "report.html").read_text("utf-8")
    with pytest.raises(eb.InputError, match=r"Task 'team'.* at most 0\.9"):
        model.predict("team", reviews, accuracy=1.0)


def test_every_interface_leaves_the_same_answers_blank(banking, tmp_path):
    model, folder, _ = banking
    texts = ["When will my new card arrive?", "A tender, witty film about growing old in rural France."]
    expected = model.predict("team", texts, accuracy=0.9, confidence=True)
    assert (expected[0][0] is not None, expected[1]) == (True, (None, 0))
    fast = eb.MultiTaskModel.from_pretrained(folder, backend="onnx").predict(
        "team", texts, accuracy=0.9, confidence=True
    )
    assert fast == [(answer, pytest.approx(sureness, abs=0.02)) for answer, sureness in expected]
    write_csv(tmp_path / "new.csv", [("text",), *zip(texts)])
    lines = cli("predict", folder, tmp_path / "new.csv", "--accuracy", 0.9, "--json").stdout.splitlines()
    assert [json.loads(line)["team_prediction"] for line in lines] == [answer for answer, _ in expected]
