import json
import os
import random
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import extrabert as eb
from tests.support import ROOT, AtStep, every_strategy, run_python, same_weights, snapshot, three_data, train, with_dev
from tests.training.workers import noisy_model


def interrupt(step, number=signal.SIGINT):
    return [AtStep(step, lambda: os.kill(os.getpid(), number))]


def recorded_steps(folder):
    return json.loads((folder / "checkpoint.json").read_text())["progress"]["curves"]["steps"]


@pytest.mark.parametrize("name", every_strategy())
def test_a_run_stopped_with_ctrl_c_ends_as_the_unbroken_one(tiny, device, tmp_path, name):
    def fit(**options):
        model = noisy_model(tiny, device)
        report = train(model, with_dev(three_data()), 3, every_strategy()[name], batch_size=12, **options)
        return snapshot(model), report

    weights, report = fit()
    for step in (1, 4, 8):
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=tmp_path, resume=True, callbacks=interrupt(step))
        assert recorded_steps(tmp_path) == step + 1
    resumed_weights, resumed_report = fit(checkpoint=tmp_path, resume=True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint.json", "checkpoint.safetensors"]
    if device == "cpu":
        assert same_weights(weights, resumed_weights)
        assert (report.history, report.tasks) == (resumed_report.history, resumed_report.tasks)
    else:
        # Some CUDA kernels add in an order that varies from run to run.
        torch.testing.assert_close(weights, resumed_weights, atol=1e-3, rtol=0)


def test_a_run_killed_at_seeded_moments_ends_bit_identical(tiny, tmp_path, request):
    def run(folder, moment="never", count=0):
        arguments = ["-m", "tests.training.workers", "killed", tiny, tmp_path / folder, moment, count]
        return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, timeout=200).returncode

    rng = random.Random(0)
    for kill in range(request.config.getoption("--kills")):
        moment, count = ("save", rng.randint(1, 30)) if kill % 2 else ("step", rng.randint(1, 12))
        assert run("broken", moment, count) == -signal.SIGKILL
    assert 0 < recorded_steps(tmp_path / "broken") < 200
    assert run("broken") == run("unbroken") == 0
    for name in ("model.safetensors", "heads.safetensors"):
        assert same_weights(load_file(tmp_path / "broken" / name), load_file(tmp_path / "unbroken" / name))
    assert not list((tmp_path / "broken").glob(".*"))


@pytest.fixture
def stopped(tiny, tmp_path):
    model = noisy_model(tiny)
    with pytest.raises(SystemExit, match="143"):
        train(model, three_data(), 2, batch_size=12, checkpoint=tmp_path, callbacks=interrupt(2, signal.SIGTERM))
    return model


def with_one_label_changed():
    data = three_data()
    data["mood"][3] = replace(data["mood"][3], label="bad")
    return data


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": with_one_label_changed()}, "training data of 'mood'"),
        ({"data": with_dev(three_data())}, "dev data of 'mood'"),
        ({"batch_size": 8}, "batch_size was 12, and is 8"),
        ({"epochs": 5}, "epochs was 2, and is 5"),
        ({"seed": 1}, "seed was 0"),
        ({"strategy": eb.PCGrad()}, "strategy was .Sum"),
        ({"strategy": eb.Sum(size_exponent=1)}, "the size_exponent of the strategy"),
        ({"resume": False}, "resume=True"),
    ],
)
def test_another_run_is_refused_by_name_and_changes_nothing(stopped, tiny, tmp_path, change, message):
    options = {"data": three_data(), "epochs": 2, "batch_size": 12, "checkpoint": tmp_path, "resume": True}
    with pytest.raises(eb.InputError, match=message):
        train(noisy_model(tiny), **options | change)
    assert recorded_steps(tmp_path) == 3


def test_the_same_model_object_resumes_and_the_split_may_change(stopped, tmp_path):
    assert (
        train(stopped, three_data(), 2, batch_size=12, checkpoint=tmp_path, resume=True, tokens_per_pass=30).steps == 10
    )


def test_a_full_disk_loses_neither_the_model_nor_the_checkpoint(stopped, tiny, tmp_path):
    stopped.save_pretrained(tmp_path / "model")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    code = """
        import resource, signal, sys
        from tests.support import three_data, train
        from tests.training.workers import noisy_model
        tiny, folder = sys.argv[1:]
        model = noisy_model(tiny)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        for save in (
            lambda: train(model, three_data(), 2, batch_size=12, checkpoint=folder, resume=True),
            lambda: model.save_pretrained(folder + "/model"),
        ):
            try:
                save()
            except OSError as error:
                print("Could not write" in str(error))
    """
    assert run_python(code, tiny, tmp_path).split() == ["True", "True"]
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_two_sigterms_still_save_and_one_after_the_last_step_still_stops(tiny, tmp_path):
    options = {"batch_size": 12, "checkpoint": tmp_path, "resume": True}
    with pytest.raises(SystemExit):
        train(noisy_model(tiny), three_data(), callbacks=interrupt(1, signal.SIGTERM) * 2, **options)
    assert recorded_steps(tmp_path) == 2

    class Late(eb.Callback):
        def on_end(self, report):
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        train(noisy_model(tiny), three_data(), callbacks=[Late()], **options)


def test_a_run_that_saved_nothing_binds_no_later_one(tiny, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(noisy_model(tiny), three_data(), checkpoint=tmp_path, callbacks=[AtStep(1, lambda: 1 / 0)])
    assert train(noisy_model(tiny), three_data(), checkpoint=tmp_path, resume=True, batch_size=26).steps == 2
