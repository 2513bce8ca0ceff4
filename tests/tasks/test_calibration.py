import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.tasks.calibration import calibration_error
from tests.support import moods, train, unseen


def overconfident(factor):
    generator = torch.Generator().manual_seed(0)
    honest = torch.randn(4000, 4, generator=generator) * 2
    return honest * factor, torch.multinomial(honest.softmax(1), 1, generator=generator)[:, 0]


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_true_temperature_is_found(factor):
    outputs, classes = overconfident(factor)
    task = eb.Classification(range(4)).calibrate(outputs, classes.tolist())
    assert task.tuned_temperature == pytest.approx(factor, rel=0.06)
    [(_, before), (_, after)] = task.calibration_findings(outputs, classes.tolist())[-1].rows
    assert before > 0.1 and after < 0.03
    assert calibration_error(outputs, classes) == pytest.approx(
        float(multiclass_calibration_error(outputs, classes, 4, n_bins=10)), abs=1e-4
    )


def test_a_small_or_flawless_dev_set_gives_no_certainty():
    task, outputs = eb.Classification([0, 1]), torch.tensor([[1.0, 0]] * 40)
    assert task.calibrate(outputs[:9], [0] * 9) == task
    assert 0.9 < task.calibrate(outputs, [0] * 40).confidence(outputs, [])[0] < 0.995


def test_training_calibrates_on_dev_and_saves_it(make_model, tmp_path):
    model = make_model({"mood": eb.Classification(["bad", "good"])})
    noisy = [Example(e.text, label="bad" if at % 8 == 1 else e.label) for at, e in enumerate(unseen(moods(200, 1)))]
    report = train(model, {"mood": Splits(moods(300), noisy)}, 8, learning_rate=4e-3)
    model.save_pretrained(tmp_path)
    answers = eb.MultiTaskModel.from_pretrained(tmp_path).predict("mood", noisy, confidence=True)
    assert report.scores["mood"]["accuracy"] == pytest.approx(0.875)
    assert sum(confidence for _, confidence in answers) / 200 == pytest.approx(0.875, abs=0.02)
