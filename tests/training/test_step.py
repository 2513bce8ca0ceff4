"""One update, however it is computed."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import extrabert as eb
from extrabert.data import Example
from extrabert.training.optimizer import BatchNormSync, Optimizer
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients
from tests.conftest import needs_cuda
from tests.support import (
    AtStep,
    encode,
    flat_gradient,
    moods,
    rated_pairs,
    relative_error,
    rows_of,
    same_weights,
    snapshot,
    three_data,
    train,
)
from tests.training.workers import noisy_model, step_gradients


@eb.register_task("every-token")
@dataclass(frozen=True)
class EveryToken(eb.Classification):
    def encode(self, examples, tokenizer, *, labelled):
        return [
            eb.Encoded(
                (replace(tokens, spans=tuple((at, at + 1) for at in range(len(tokens)))),),
                np.full(len(tokens), self.target(example.label)),
                count=len(tokens),
            )
            for example, tokens in zip(examples, tokenizer.encode([e.text for e in examples]), strict=True)
        ]


@eb.register_head("faulty")
@dataclass(frozen=True)
class Faulty(eb.heads.MLP):
    def build(self, width, outputs):
        module = super().build(width, outputs)
        module.factor = 1.0
        module.register_forward_pre_hook(lambda module, inputs: inputs[0] * module.factor)
        return module


@pytest.mark.parametrize("options", [{"tokens_per_pass": 1}, {"tokens_per_pass": 40}, {"want_gram": True}], ids=str)
def test_any_split_gives_the_gradient_of_one_batch(make_model, options):
    model = make_model(dropout=0)
    whole, split = step_gradients(model), step_gradients(model, **options)
    for strategy in whole:
        assert relative_error(split[strategy], whole[strategy]) < 1e-5, strategy


def test_loss_scaling_changes_no_strategys_weights(make_model):
    model = make_model(dropout=0)
    plain, scaled = step_gradients(model), step_gradients(model, loss_scale=1024.0)
    assert all(relative_error(scaled[strategy] / 1024, plain[strategy]) < 1e-5 for strategy in plain)


def test_no_pass_exceeds_the_token_budget(make_model):
    model, sizes = make_model(), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].ids)))
    train(model, three_data(), tokens_per_pass=50)
    assert len(sizes) > 10 and max(sizes) <= 50


def test_micro_batches_of_few_and_many_labelled_tokens(make_model):
    model = make_model({"x": EveryToken([0, 1], head=eb.heads.Linear(dropout=0))}, dropout=0)
    batch = encode(model, {"x": [Example("cat " * 3, label=0), Example("dog " * 48, label=1)]})
    targets = torch.tensor([0] * 5 + [1] * 50, device=model.encoder.device)
    torch.nn.functional.cross_entropy(model(rows_of(batch))["x"], targets).backward()
    expected = flat_gradient(model)
    model.zero_grad()
    compute_gradients(model, eb.Sum(), rows_of(batch), tokens_per_pass=50)
    assert relative_error(flat_gradient(model), expected) < 1e-5


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_activation_checkpointing_with_dropout_gives_the_plain_gradient(make_model, precision):
    model, calls = make_model(precision=precision), []
    model.encoder.layers[0].register_forward_pre_hook(lambda *_: calls.append(1))
    plain, once = step_gradients(model)["sum"], len(calls)
    model.encoder.activation_checkpointing = True
    assert relative_error(step_gradients(model)["sum"], plain) < 1e-5
    assert len(calls) == 3 * once


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_close_to_fp32_and_learns(make_model, precision):
    exact = step_gradients(make_model(dropout=0))
    half = step_gradients(make_model(dropout=0, precision=precision), loss_scale=256.0)
    assert all(0 < relative_error(half[name] / 256, exact[name]) < 0.03 for name in ("sum", "projection"))
    model = make_model({"mood": eb.Classification(["bad", "good"])}, precision=precision)
    train(model, {"mood": moods(200)}, 10, learning_rate=3e-3, head_learning_rate=3e-3)
    assert model.evaluate("mood", moods(50, 1))["accuracy"] > 0.95
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}


def test_fp16_halves_its_scale_until_the_gradient_fits(make_model):
    model = make_model({"x": eb.Regression(weight=300)}, precision="fp16")
    report = train(model, {"x": rated_pairs(64)}, 15)
    assert 0 < report.skipped_steps < 20
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(), eb.Uncertainty()], ids=repr)
def test_a_step_that_is_not_finite_changes_nothing_and_is_counted(make_model, strategy):
    model = make_model({"mood": eb.Classification(["bad", "good"], head=Faulty()), "joint": eb.Regression()})
    head, seen = model.head("mood"), []
    callbacks = [
        AtStep(2, lambda: seen.append(snapshot(model)) or setattr(head, "factor", np.nan)),
        AtStep(4, lambda: seen.append(snapshot(model)) or setattr(head, "factor", 1)),
    ]
    report = train(model, {"mood": moods(48), "joint": rated_pairs(48)}, 2, strategy, callbacks=callbacks)
    assert report.skipped_steps == 2
    assert same_weights(*seen) and not same_weights(seen[0], snapshot(model))
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_a_run_of_bad_steps_stops_and_leaves_the_last_good_checkpoint(make_model, tmp_path):
    def fit(*callbacks, **options):
        model = make_model({"mood": eb.Classification(["bad", "good"], head=Faulty())})
        steps = [AtStep(step, lambda: setattr(model.head("mood"), "factor", np.inf)) for step in callbacks]
        return train(model, {"mood": moods(64)}, 20, callbacks=steps, checkpoint=tmp_path, **options)

    with pytest.raises(eb.DivergedError, match="20 steps up to step 25"):
        fit(5)
    assert (fit(resume=True).steps, fit(resume=True).skipped_steps) == (40, 0)


@needs_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(main="mood"), eb.PCGrad(), eb.Uncertainty()], ids=repr)
def test_a_step_never_waits_for_the_gpu(tiny, precision, strategy):
    model = noisy_model(tiny, "cuda").train()
    model.encoder.asked_precision = precision
    optimizer, statistics = Optimizer(model, Settings()), BatchNormSync(model)
    batch = encode(model, three_data((300, 100, 40)))
    try:
        for step in range(8):
            torch.cuda.set_sync_debug_mode("error" if step > 4 else "default")
            measured = compute_gradients(model, strategy, rows_of(batch), step, loss_scale=optimizer.loss_scale)
            statistics.synchronise(measured.tasks, optimizer.update(0.5))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert measured.losses.isfinite().all()
