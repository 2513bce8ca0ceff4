"""Budgets, keeping the best, learning rates by layer, and callbacks."""

import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

import extrabert as eb
from extrabert.data import Splits
from extrabert.training import loop
from extrabert.training.optimizer import Optimizer, peak_rates
from extrabert.training.settings import Settings
from tests.support import AtStep, moods, rated_pairs, same_weights, snapshot, three_data, train, with_dev

FAST = {"learning_rate": 3e-3, "head_learning_rate": 3e-3}


def contrary_dev():
    """The more that is learnt, the worse the dev score."""
    return Splits(rated_pairs(128), [replace(example, label=2 - example.label) for example in rated_pairs(40, 1)])


@pytest.mark.parametrize(
    ("criterion", "merit"),
    [
        ("overall", lambda scores: scores.overall),
        ("joint", lambda scores: scores["joint"]["pearson"]),
        ("joint.mean_error", lambda scores: -scores["joint"]["mean_error"]),
    ],
)
def test_training_ends_on_the_best_weights(make_model, criterion, merit):
    model, data = make_model(), {"joint": contrary_dev(), "mood": Splits(moods(8), moods(2))}
    report = train(model, data, 10, keep_best=criterion, evaluate_every=3, **FAST)
    assert [entry.step for entry in report.history] == [*range(3, 50, 3), 50]
    assert merit(report.scores) == max(merit(entry.scores) for entry in report.history)
    assert report.best.step < report.steps
    assert model.evaluate("joint", data["joint"]) == pytest.approx(report.scores["joint"], abs=1e-5)


def test_keeping_the_last_and_stopping_early(make_model):
    last = train(make_model(), {"joint": contrary_dev()}, 10, keep_best=None, **FAST)
    assert last.best.step == last.steps == 40
    stopped = train(make_model(), {"joint": contrary_dev()}, 10, patience=2, **FAST)
    assert stopped.steps == stopped.best.step + 2 * 4 < 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep_best": "moood"}, "'overall', 'mood'"),
        ({"keep_best": "mood.f1"}, "macro_f1"),
        ({"frozen_layers": 3}, "has 2"),
        ({"minutes": 0}, "minutes"),
        ({"lr": 0.1}, "learning_rate"),
        ({"learning_rate": "3e-5"}, "learning_rate"),
        ({"resume": True}, "checkpoint="),
    ],
)
def test_wrong_settings_are_refused(make_model, settings, message):
    with pytest.raises(eb.InputError, match=message):
        train(make_model(), with_dev(three_data()), **settings)


@pytest.mark.parametrize(("budget", "steps"), [({"max_steps": 20}, 20), ({"minutes": 1}, 20)])
def test_the_schedule_fits_the_budget(make_model, monkeypatch, budget, steps):
    seen, update, clock = [], Optimizer.update, SimpleNamespace(now=0)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def three_seconds_a_step(self, progress):
        seen.append(progress)
        clock.now += 3
        return update(self, progress)

    monkeypatch.setattr(Optimizer, "update", three_seconds_a_step)
    assert train(make_model(), three_data(), None, **budget).steps == steps
    assert seen == pytest.approx([(step + 0.5) / steps for step in range(steps)], abs=0.026)


def test_the_first_limit_ends_the_run(make_model):
    assert train(make_model(), three_data(), 2, max_steps=100, minutes=60).steps == 4
    assert train(make_model(), three_data(), None).steps == 6


def test_rates_by_layer(make_model):
    model = make_model()
    rates = peak_rates(model, Settings(learning_rate=8, head_learning_rate=100, layer_decay=0.5))
    parts = [model.encoder.embeddings, *model.encoder.layers, model.heads]
    assert [{rates[parameter] for parameter in part.parameters()} for part in parts] == [{2}, {4}, {8}, {100}]


def test_frozen_layers_stay_put_for_that_run_alone(make_model):
    model = make_model()
    parts = [model.encoder.embeddings, *model.encoder.layers]
    before = list(map(snapshot, parts))
    train(model, three_data(), strategy=eb.PCGrad(), frozen_layers=1)
    assert list(map(same_weights, before, map(snapshot, parts))) == [True, True, False]
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_any_strategy_records_cosines(make_model):
    def cosines(strategy, **settings):
        return train(make_model(dropout=0), three_data(), 3, strategy, **settings).cosines

    summed, projected = cosines(eb.Sum(), cosines_every=4), cosines(eb.PCGrad())
    pairs = list(itertools.combinations(three_data(), 2))
    assert [(c.step, c.first, c.second) for c in summed] == [(step, *pair) for step in (1, 5) for pair in pairs]
    assert [c.value for c in summed[:3]] == pytest.approx([c.value for c in projected[:3]], abs=1e-5)
    assert cosines(eb.Sum()) == []


def test_logs_hold_each_step_once_after_a_crash(make_model, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    def fit(*more):
        callbacks = [eb.JsonLinesLog(tmp_path / "log.jsonl"), eb.TensorBoard(tmp_path / "board"), *more]
        options = {"batch_size": 12, "callbacks": callbacks, "checkpoint": tmp_path, "resume": True}
        return train(make_model(), with_dev(three_data()), 2, eb.PCGrad(), **options)

    with pytest.raises(ZeroDivisionError):
        fit(AtStep(8, lambda: 1 / 0))
    report = fit()
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines if line["kind"] == "losses"] == list(range(1, 11))
    overall = [entry.scores.overall for entry in report.history]
    assert [line["scores"]["overall"] for line in lines if line["kind"] == "evaluation"] == overall
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [event.value for event in board.Scalars("dev/overall")] == pytest.approx(overall)
    assert [event.step for event in board.Scalars("loss/mood")] == list(range(1, 11))


def test_a_callback_that_embeds_leaves_dropout_on(make_model):
    model, modes = make_model(), []
    callbacks = [
        AtStep(1, lambda: model.encoder.embed(["cat"])),
        AtStep(2, lambda: modes.append(model.encoder.training)),
    ]
    train(model, three_data(), callbacks=callbacks)
    assert modes == [True]


def test_a_log_replaces_only_a_log(tmp_path):
    (tmp_path / "data.csv").write_text("text,label")
    with pytest.raises(eb.InputError, match="not a training log"):
        eb.JsonLinesLog(tmp_path / "data.csv")
