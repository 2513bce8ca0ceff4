"""A training that fails, or that meets another thread or run, loses nothing and spoils no answer."""

import json
import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas
import pytest
import torch
from torch.nn import functional

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.tasks import TASKS
from tests.support import AtStep, finish, moods, rated_pairs, run_python, same_weights, snapshot, start_processes, train
from tests.training.test_resume import interrupt

QUICK = {"max_steps": 1, "progress": False}


def in_another_thread(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


@pytest.mark.parametrize("old_data", [{}, {"mood": moods(40)}], ids=["frozen", "all data"])
def test_a_thread_that_predicts_and_a_training_do_not_disturb_each_other(old_data, tiny):
    def extended(ask):
        model = eb.train({"mood": moods(40)}, tiny, **QUICK)
        answers = [model.predict("mood", moods(9), probabilities=True)]

        def predict(module, inputs):
            # From within the training's forward pass, which is the worst moment.
            if ask and torch.is_grad_enabled() and threading.current_thread() is threading.main_thread():
                answers.append(in_another_thread(lambda: model.predict("mood", moods(9), probabilities=True)))

        with torch.nn.modules.module.register_module_forward_pre_hook(predict):
            assert eb.train({"new": rated_pairs(40), **old_data}, model, max_steps=3, progress=False) is model
        return model, answers

    (asked, answers), (alone, _) = extended(True), extended(False)
    assert len(answers) > 3 and all(each == answers[0] for each in answers)
    assert same_weights(snapshot(asked), snapshot(alone))


def test_weights_that_fit_is_training_refuse_another_thread(make_model):
    model, seen = make_model(frozen=True), []

    def ask():
        seen.append(in_another_thread(lambda: model.predict("joint", rated_pairs(3))))
        with pytest.raises(eb.InputError, match="Another thread"):
            in_another_thread(lambda: model.predict("mood", ["good"]))

    train(model, {"mood": moods(40)}, callbacks=[AtStep(1, ask)])
    assert seen == [model.predict("joint", rated_pairs(3))]


@pytest.mark.parametrize("resume", [False, True])
def test_a_fit_that_fails_before_its_first_step_leaves_the_model_as_it_was(resume, tiny, tmp_path):
    def start():
        model = eb.train({"mood": moods(40)}, tiny, **QUICK)
        model.encoder.fit_standardiser(moods(9))
        return model

    options = {"checkpoint": tmp_path / "run", "resume": resume, "epochs": 3}
    if resume:
        with pytest.raises(KeyboardInterrupt):
            train(start(), {"mood": moods(40, 1)}, callbacks=interrupt(2), **options)
    model = start()
    model.save_pretrained(tmp_path / "before")
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        train(model, {"mood": moods(40, 1)}, callbacks=[eb.JsonLinesLog(tmp_path / "file" / "log")], **options)
    model.save_pretrained(tmp_path / "after")
    for path in [*(tmp_path / "before").glob("*.safetensors"), tmp_path / "before/config.json"]:
        assert path.read_bytes() == (tmp_path / "after" / path.name).read_bytes()
    assert model.scores == start().scores is not None


def test_a_second_training_into_one_folder_is_refused_at_its_start(tiny, tmp_path):
    def second():
        with pytest.raises(eb.InputError, match="Another run is writing"):
            in_another_thread(lambda: eb.train({"b": moods(20)}, tiny, out=tmp_path, overwrite=True, **QUICK))

    eb.train({"a": moods(20)}, tiny, out=tmp_path, callbacks=[AtStep(1, second)], **QUICK)
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path).tasks) == ["a"] and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("stop", ["before a checkpoint", "after one", "finished"])
def test_resuming_never_replaces_or_returns_a_model_that_was_saved_since(stop, tiny, make_model, tmp_path):
    def run(data, callbacks=()):
        return eb.train(data, tiny, max_steps=3, out=tmp_path, resume=True, callbacks=callbacks, progress=False)

    if stop == "finished":
        run({"a": moods(200)})
    else:
        with pytest.raises((ZeroDivisionError, KeyboardInterrupt)):
            run({"a": moods(200)}, interrupt(1) if stop == "after one" else [AtStep(1, lambda: 1 / 0)])
    make_model().save_pretrained(tmp_path)
    with pytest.raises(eb.InputError, match=r"already holds|Another model"):
        run({"b": moods(30)} if stop == "before a checkpoint" else {"a": moods(200)})
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path).tasks) == ["mood", "joint", "apart"]


def test_a_run_that_was_told_to_overwrite_resumes_without_being_told_again(tiny, tmp_path):
    options = {"max_steps": 3, "out": tmp_path, "progress": False}
    eb.train({"old": moods(20)}, tiny, **options)
    with pytest.raises(KeyboardInterrupt):
        eb.train({"new": moods(200)}, tiny, overwrite=True, callbacks=interrupt(1), **options)
    assert list(eb.train({"new": moods(200)}, tiny, resume=True, **options).tasks) == ["new"]


def test_a_damaged_checkpoint_is_refused(make_model, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(make_model(), {"mood": moods(200)}, checkpoint=tmp_path, callbacks=interrupt(1))
    content = (tmp_path / "checkpoint.safetensors").read_bytes()
    (tmp_path / "checkpoint.safetensors").write_bytes(content[:-5000] + bytes(5000))
    with pytest.raises(eb.InputError, match="damaged"):
        train(make_model(), {"mood": moods(200)}, checkpoint=tmp_path, resume=True)


def test_a_comparison_leaves_the_users_own_page(tiny, tmp_path):
    (tmp_path / "comparison.html").write_text("mine")
    with pytest.raises(eb.InputError, match=r"comparison\.html"):
        eb.compare({"a": moods(40), "b": moods(40, 1)}, tiny, seeds=2, out=tmp_path, **QUICK)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unwritable_folder_is_refused_without_retries(tmp_path, monkeypatch):
    """As Windows does it: the folder passes `os.access`, and making anything in it is denied."""
    attempts = []

    def deny(path, *arguments, **options):
        attempts.append(path)
        assert len(attempts) < 5
        raise PermissionError(13, "Access is denied")

    windows = type("Windows", (), {**vars(os), "name": "nt", "open": deny})
    monkeypatch.setattr("tempfile._os", windows)
    monkeypatch.setattr("tempfile._O_TMPFILE_WORKS", False, raising=False)
    monkeypatch.setattr("pathlib.Path.mkdir", deny)
    with pytest.raises(eb.InputError, match="Cannot write"):
        eb.train({"mood": moods(8)}, "no/encoder/at/all", out=tmp_path)


def test_checkpoints_after_epochs_wait_until_they_are_a_small_share_of_the_time(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("extrabert.training.loop._BYTES_WRITTEN_A_SECOND", 1000, raising=False)
    progress = []

    class Watch(eb.Callback):
        def on_step(self, step, share):
            progress.append(json.loads((tmp_path / "checkpoint/checkpoint.json").read_text())["progress"])

    eb.train({"mood": moods(30)}, tiny, 10, out=tmp_path, callbacks=[Watch()], progress=False)
    assert progress == [None] * 10


def test_generators_train_and_a_data_frame_is_scored(make_model, tiny):
    lists, generators = make_model(), make_model()
    for model, form in [(lists, list), (generators, iter)]:
        trainer = eb.MultiTaskTrainer(model, progress=False)
        trainer.fit({"mood": form(moods(40))}, 1, dev={"mood": form(moods(9, 1))})
    assert lists.scores == generators.scores is not None
    assert eb.train({"mood": iter(moods(40))}, tiny, **QUICK).report.tasks["mood"].examples == 36
    frame = pandas.DataFrame({"text": ["good"], "label": ["good"]})
    assert lists.evaluate_all(frame)["mood"] == lists.evaluate("mood", [Example("good", label="good")])
    with pytest.raises(eb.InputError, match="Give"):
        lists.predict("mood", frame)


@dataclass(frozen=True)
class InfoNCE(eb.Task):
    outputs = 4

    def target(self, label):
        return int(label == "good")

    def loss(self, outputs, targets):
        alike = (targets[:, None] == targets).float()
        return -(functional.log_softmax(outputs @ outputs.T, 1) * alike / alike.sum(1, True)).sum()

    def decode(self, outputs, encoded):
        return outputs.tolist()

    def score(self, predictions, labels):
        return {"accuracy": 0.0}


def first_loss_that_compares_rows(tiny, tokens_per_pass):
    task = eb.register_task("info_nce")(InfoNCE)(head=eb.heads.Linear(dropout=0))
    model = eb.MultiTaskModel(
        eb.BertEncoder.from_pretrained(tiny, device="cpu", precision="fp32", dropout=0), {"x": task}
    )
    return train(model, {"x": moods(32)}, tokens_per_pass=tokens_per_pass).losses[0].tasks["x"]


def test_a_loss_that_compares_rows_sees_the_whole_step(tiny, monkeypatch):
    monkeypatch.setattr(TASKS, "custom", dict(TASKS.custom))
    whole = first_loss_that_compares_rows(tiny, 10_000)
    assert first_loss_that_compares_rows(tiny, 30) == pytest.approx(whole, rel=1e-5)
    code = f"from tests.training.test_safety import *; print(first_loss_that_compares_rows({str(tiny)!r}, 30))"
    for status, output in finish(start_processes(2, "-c", code)):
        assert status == 0 and float(output.split()[-1]) == pytest.approx(whole, rel=1e-5)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("how", ["environment", "mallopt"])
def test_the_users_allocator_settings_stand(how, tiny, monkeypatch):
    code = """
        import ctypes, sys
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        if sys.argv[2] == "mallopt":
            libc.mallopt(-3, 200_000)
        import extrabert as eb
        from tests.support import moods
        eb.train({"mood": moods(20)}, sys.argv[1], max_steps=1, device="cpu", progress=False)
        # A bit of a block's header says that it is mapped apart from the heap.
        print(ctypes.c_size_t.from_address(libc.malloc(30_000_000) - 8).value & 2)
    """
    if how == "environment":
        monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "200000")
    assert run_python(code, tiny, how).split() == ["2"]


def test_the_labels_that_a_file_was_read_with_are_the_tasks(tiny):
    rows = [{"text": e.text, "label": {"bad": "low", "good": "high"}[e.label]} for e in moods(20)]
    split = eb.data.read(rows, labels=["low", "mid", "high"])
    more = eb.data.read([{"text": "cat", "label": "top"}])
    assert eb.train({"x": split[2:]}, tiny, **QUICK).tasks["x"].labels == ("low", "mid", "high")
    assert eb.train({"x": Splits(split + more)}, tiny, **QUICK).tasks["x"].labels == ("low", "mid", "high", "top")


def test_one_dev_row_does_not_condemn_a_class():
    dev = [Example("a", label=label) for label in range(60)]
    answers = [(label if label % 4 else 1, 0.9) for label in range(60)]
    findings = eb.Classification(range(60)).findings(dev * 9, dev, answers)
    assert not any("Not learnt" in getattr(finding, "text", "") for finding in findings)
