import errno
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest

import extrabert as eb
from tests.multitask.custom import Count, Wide
from tests.support import moods, rated_pairs, run_python, same_weights, snapshot, three_data, three_tasks, train


@pytest.fixture
def custom_model(make_model):
    tasks = three_tasks() | {"mood": eb.Classification(["good", "bad"], head=Wide(16)), "count": Count()}
    model = make_model(tasks, max_length=20)
    train(model, three_data() | {"count": rated_pairs(10)})
    return model


def test_a_new_process_on_a_cpu_gives_the_same_predictions(custom_model, tmp_path):
    custom_model.save_pretrained(tmp_path)
    code = """
        import json, sys, extrabert as eb
        from tests.support import moods, rated_pairs
        try:
            eb.MultiTaskModel.from_pretrained(sys.argv[1])
        except eb.InputError as error:
            print(error)
        import tests.multitask.custom
        model = eb.MultiTaskModel.from_pretrained(sys.argv[1], device="cpu", precision="fp32")
        print(json.dumps([model.predict(task, moods(9) if task == "mood" else rated_pairs(9)) for task in model.tasks]))
    """
    error, predictions = run_python(code, tmp_path).splitlines()
    assert "'wide'" in error and "import" in error
    for task, answers in zip(custom_model.tasks, json.loads(predictions), strict=True):
        expected = custom_model.predict(task, moods(9) if task == "mood" else rated_pairs(9))
        assert answers == pytest.approx(expected, abs=1e-4)


def test_everything_round_trips(custom_model, tmp_path, device):
    custom_model.save_pretrained(tmp_path)
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path, device=device)
    assert loaded.tasks == custom_model.tasks
    assert loaded.encoder.tokenizer.max_length == 20
    assert "heads.0.0.gamma" in loaded.state_dict()
    assert same_weights(snapshot(loaded), snapshot(custom_model))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors", ".md"}
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("labels", [["z", "007", "null", "é"], [2, 0, 1], [True, False], [0.5, 1.0], np.arange(3)])
def test_labels_keep_their_order_and_types(make_model, tmp_path, labels):
    make_model({"x": eb.Classification(labels)}).save_pretrained(tmp_path)
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path).tasks["x"].labels
    assert repr(list(loaded)) == repr(np.asarray(labels).tolist())


def test_a_save_that_stops_at_any_moment_leaves_a_whole_model(make_model, tmp_path, monkeypatch, device):
    old, new = make_model(), make_model({"other": eb.Regression()})
    train(new, {"other": rated_pairs(8)})
    (tmp_path / "notes.txt").write_text("mine")
    outcomes = []
    for moment in itertools.count():
        old.save_pretrained(tmp_path)
        calls = itertools.count()

        def failing(function, calls=calls, moment=moment):
            def fail_once_due(*arguments, **options):
                if next(calls) == moment:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*arguments, **options)

            return fail_once_due

        with monkeypatch.context() as patch:
            for owner, name in [(Path, "replace"), (Path, "write_text"), (os, "fsync")]:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            try:
                new.save_pretrained(tmp_path)
                break
            except OSError:
                pass
        loaded = eb.MultiTaskModel.from_pretrained(tmp_path, device=device)
        outcomes.append(new if "other" in loaded.tasks else old)
        assert same_weights(snapshot(loaded), snapshot(outcomes[-1]))
    assert outcomes[0] is old and outcomes[-1] is new
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.glob(".*"))


def test_folders_that_are_not_this_versions_models(make_model, tiny, tmp_path):
    with pytest.raises(eb.NotFoundError, match=r"BertEncoder\.from_pretrained"):
        eb.MultiTaskModel.from_pretrained(tiny)
    make_model().save_pretrained(tmp_path)
    (tmp_path / "extrabert_digests.json").unlink()
    for content, message in [('{"format_version": 99}', "Upgrade"), ("{}", "damaged"), ("[", "damaged")]:
        (tmp_path / "extrabert.json").write_text(content)
        with pytest.raises(eb.InputError, match=message):
            eb.MultiTaskModel.from_pretrained(tmp_path)


def test_an_encoder_is_not_saved_under_another_models_heads(make_model, tiny, tmp_path):
    make_model().save_pretrained(tmp_path)
    with pytest.raises(eb.InputError, match="holds a whole model"):
        eb.BertEncoder.from_pretrained(tiny).save_pretrained(tmp_path)
