"""The accelerator's path, on the pretend device. `test_accelerator.py` runs this file in a process of its own."""

import signal

import pytest
import torch
import transformers

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.model import hardware
from extrabert.training.step import compute_gradients
from tests.accelerator import pretend
from tests.accelerator.pretend import COUNTS, DEVICE, EVENTS
from tests.model.test_families import LONG, SHORT, random_checkpoint, states_and_gradients
from tests.support import (
    BUILT_IN_KINDS,
    EXAMPLES_OF_KIND,
    AtStep,
    every_strategy,
    moods,
    rated_pairs,
    relative_error,
    rows_of,
    train,
)
from tests.tasks.test_kinds import close, inputs_of, task_of


@pytest.fixture(autouse=True)
def strict():
    COUNTS.clear()
    EVENTS.clear()
    with pretend.Strict():
        yield


def every_task():
    siamese = eb.Regression(0, 2, head=eb.heads.Siamese())
    return {kind: task_of(kind) for kind in BUILT_IN_KINDS} | {
        "mood": eb.Classification(["bad", "good"], head=eb.heads.MLP()),
        "apart": siamese,
    }


DATA = {kind: Splits(make(8), make(35, 1)) for kind, make in EXAMPLES_OF_KIND.items()} | {
    "mood": moods(12),
    "apart": rated_pairs(8),
}


def weights(model):
    return torch.cat([tensor.cpu().flatten().float() for tensor in model.state_dict().values()])


def test_the_device_refuses_what_a_gpu_would():
    values = torch.ones(3).to(DEVICE)
    for mistake in (
        lambda: values + torch.ones(3),
        values.double,
        values.numpy,
        lambda: torch.ones(3).to(DEVICE, non_blocking=True),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    values.sum().item(), values[values > 0], values.tolist()
    assert COUNTS["waits"] == 3


@pytest.mark.parametrize("name", every_strategy())
def test_every_kind_fits_stops_resumes_predicts_and_saves(name, tiny, tmp_path):
    def run(**options):
        model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, device=DEVICE), every_task())
        train(
            model,
            DATA,
            None,
            every_strategy()[name],
            max_steps=9 if name == "sequential" else 3,
            batch_size=36,
            **options,
        )
        return model

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run", callbacks=[AtStep(1, lambda: signal.raise_signal(signal.SIGINT))])
    model = run(checkpoint=tmp_path / "run", resume=True)
    assert model.report.skipped_steps == 0 and torch.equal(weights(model), weights(run()))
    model.save_pretrained(tmp_path / "model")
    on_cpu = eb.MultiTaskModel.from_pretrained(tmp_path / "model", device="cpu", precision="fp32")
    for kind in BUILT_IN_KINDS:
        assert close(model.predict(kind, inputs_of(model, kind)), on_cpu.predict(kind, inputs_of(model, kind)))


@pytest.mark.parametrize(
    "options", [{"frozen": True}, {"precision": "fp16"}, {"precision": "bf16"}, {"activation_checkpointing": True}]
)
def test_train_in_each_mode(options, tiny, tmp_path):
    model = eb.train(
        DATA, tiny, tasks=every_task(), max_steps=2, out=tmp_path, device=DEVICE, progress=False, **options
    )
    eb.train({"later": moods(20, 3)}, model, max_steps=1, progress=False)
    assert model.encoder.device == DEVICE and set(model.scores.tasks) > set(BUILT_IN_KINDS)
    assert model.encoder.embed(SHORT).shape == (3, 32) and len(model.encoder.token_vectors(SHORT)) == 3


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_summed_step_never_waits_for_the_device(precision, tiny):
    waits = []

    class Watch(eb.Callback):
        def on_step(self, step, progress):
            waits.append(COUNTS["waits"])
            if step == 4:
                raise KeyboardInterrupt

    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, device=DEVICE, precision=precision), every_task())
    data = {name: [*getattr(part, "train", part)] * 10 for name, part in DATA.items()}
    with pytest.raises(KeyboardInterrupt):
        train(model, data, None, max_steps=1000, batch_size=36, tokens_per_pass=300, callbacks=[Watch()])
    assert len(set(waits)) == 1


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.parametrize("queries_per_call", [1024, 32])
def test_states_and_gradients_are_the_cpus(family, queries_per_call, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("extrabert.model.attention._QUERIES_PER_CALL", queries_per_call)
    random_checkpoint(tmp_path, tiny, family)
    encoders = [
        eb.BertEncoder.from_pretrained(tmp_path, device=d, precision="fp32", dropout=0) for d in (DEVICE, "cpu")
    ]
    for actual, expected in zip(*map(states_and_gradients, encoders), strict=True):
        assert relative_error(actual, expected) < 1e-4


def test_attention_is_never_left_to_cudnn(tiny, monkeypatch):
    allowed, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*arguments, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    eb.BertEncoder.from_pretrained(tiny, device=DEVICE).embed(SHORT)
    assert allowed == [False] * 2 and torch.backends.cuda.cudnn_sdp_enabled()


def test_prediction_uploads_little_and_starts_its_passes_before_it_waits(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "tokens_per_prediction_pass", lambda device, precision: 2000)
    random_checkpoint(tmp_path, tiny, "bert", hidden_size=48, num_attention_heads=12)
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, device=DEVICE), {"x": eb.Regression()})
    model.encoder.register_forward_pre_hook(lambda *_: EVENTS.append("pass"))
    tokens = sum(map(len, model.encoder.tokenizer.encode([example.text for example in moods(600)])))
    COUNTS.clear()
    model.predict("x", moods(600))
    assert EVENTS == ["pass"] * 3 + ["wait"] * 3 and COUNTS["bytes uploaded"] < 120 * tokens


def test_modernbert_takes_fewer_operators_than_in_transformers(tiny, tmp_path):
    _, tokenizer = random_checkpoint(tmp_path, tiny, "modernbert", num_hidden_layers=22, local_attention=128)
    texts = [f"{LONG[0]} {LONG[3][: 60 + 15 * row]}" for row in range(8)]
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, device=DEVICE), {"x": eb.Classification([0, 1])})
    batch = {"x": model.tasks["x"].encode([Example(t, label=0) for t in texts], model.encoder.tokenizer, labelled=True)}
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path).train().to(DEVICE)
    inputs = {key: value.to(DEVICE) for key, value in tokenizer(texts, padding=True, return_tensors="pt").items()}

    def operators(step):
        COUNTS.clear()
        step()
        return COUNTS["operators"]

    ours = operators(lambda: compute_gradients(model.train(), eb.Sum(), rows_of(batch), 0))
    peers = operators(lambda: theirs(**inputs, labels=torch.zeros(8, dtype=torch.long).to(DEVICE)).loss.backward())
    print(f"{ours} operators, against {peers}")
    assert ours < peers
