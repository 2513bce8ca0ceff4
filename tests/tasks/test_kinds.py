"""What every registered kind must do. A new one gets these checks once `EXAMPLES_OF_KIND` has examples for it."""

import html
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import Splits
from extrabert.training.step import compute_gradients
from tests.cli.test_cli import cli
from tests.support import (
    BUILT_IN_KINDS,
    EXAMPLES_OF_KIND,
    AtStep,
    drawing,
    every_strategy,
    flat_gradient,
    moods,
    relative_error,
    rows_of,
    same_weights,
    snapshot,
    train,
)

every_kind = pytest.mark.parametrize("kind", BUILT_IN_KINDS)


def task_of(kind):
    task = detect_task(EXAMPLES_OF_KIND[kind](30), kind)
    return replace(task, head=replace(task.head, dropout=0)) if kind not in ("masked_lm", "retrieval") else task


def inputs_of(model, kind, name=None):
    examples, task = EXAMPLES_OF_KIND[kind](6, seed=5), model.tasks[name or kind]
    if not task.needs_labels and kind != "retrieval":
        return [(e.text, "a cat") if task.takes_pairs else f"[MASK] {e.text} [MASK]" for e in examples]
    return examples


def close(first, second):
    return first == (pytest.approx(second, abs=1e-4) if isinstance(first[0], float) else second)


@every_kind
def test_it_learns_through_train_and_survives_saving(kind, tiny, tmp_path, device):
    data = Splits(EXAMPLES_OF_KIND[kind](400), EXAMPLES_OF_KIND[kind](60, seed=1))
    encoder = eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32", dropout=0)
    explicit_kinds = {} if eb.tasks.TASKS[kind].needs_labels and kind != "regression" else {kind: kind}
    steps = 500 if kind == "next_sentence" else 150
    model = eb.train({kind: data}, encoder, max_steps=steps, tasks=explicit_kinds, out=tmp_path, learning_rate=4e-3)
    task, report = model.tasks[kind], model.report.tasks[kind]
    assert type(task) is eb.tasks.TASKS[kind]
    assert task.headline(model.scores[kind]) > task.headline(report.baseline) + 0.1 or kind == "tagging"
    assert task.headline(model.scores[kind]) > 0.95 or kind != "tagging"
    assert task.describe() in html.unescape((tmp_path / "report.html").read_text())

    loaded = eb.MultiTaskModel.from_pretrained(tmp_path, device=device, precision="fp32")
    inputs = inputs_of(model, kind)
    assert loaded.tasks == model.tasks and loaded.predict(kind, inputs) == model.predict(kind, inputs)
    assert loaded.evaluate(kind, data) == pytest.approx(model.scores[kind])


@every_kind
def test_an_answer_does_not_depend_on_its_neighbours(kind, make_model):
    model = make_model({kind: task_of(kind), "other": task_of(kind)})
    inputs = inputs_of(model, kind)
    together = model.predict(kind, inputs)
    assert close([model.predict(kind, [one])[0] for one in inputs], together)
    assert close(model.predict_all(inputs, [kind, "other"])[kind], together)
    assert model.predict(kind, []) == []
    empty = [("", "") if model.tasks[kind].takes_pairs else ""]
    assert len(model.predict_all(empty, [kind, "other"], confidence=True)[kind]) == 1
    json.dumps([together, model.predict(kind, empty, confidence=True)], allow_nan=False)


@every_kind
def test_micro_batches_give_the_gradient_of_one_batch(kind, make_model):
    model = make_model({kind: task_of(kind)}, dropout=0, max_length=16).train()
    draw = drawing(model.tasks[kind], EXAMPLES_OF_KIND[kind](12), model.encoder.tokenizer)
    batch, gradients = {kind: draw(12)}, []
    for tokens_per_pass in (10_000, 20):
        model.zero_grad()
        compute_gradients(model, eb.Sum(), rows_of(batch), 0, tokens_per_pass=tokens_per_pass)
        gradients.append(flat_gradient(model))
    assert gradients[0].norm() > 0 and relative_error(*gradients) < 1e-5


@pytest.mark.parametrize("name", every_strategy())
def test_all_kinds_train_together_and_resume_exactly(name, make_model, tmp_path, device):
    data = {kind: Splits(EXAMPLES_OF_KIND[kind](12), EXAMPLES_OF_KIND[kind](60, 1)) for kind in BUILT_IN_KINDS}
    data["mood"] = moods(12)

    def run(**options):
        model = make_model({kind: task_of(kind.replace("mood", "classification")) for kind in data})
        before = [snapshot(head) for head in model.heads]
        train(model, data, 2, every_strategy()[name], batch_size=24, **options)
        assert not any(same_weights(snapshot(head), first) for head, first in zip(model.heads, before, strict=True))
        return model

    def fail():
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run(checkpoint=tmp_path, checkpoint_minutes=0, callbacks=[AtStep(4, fail)])
    resumed, unbroken = run(checkpoint=tmp_path, resume=True), run()
    assert resumed.report.skipped_steps == 0 and list(resumed.scores.tasks) == BUILT_IN_KINDS
    if device == "cpu":
        assert same_weights(snapshot(resumed), snapshot(unbroken))
        assert resumed.tasks == unbroken.tasks and resumed.scores == unbroken.scores


@every_kind
def test_a_frozen_encoder_stays_as_it_is(kind, make_model):
    model = make_model({kind: task_of(kind)}, frozen=True)
    before = snapshot(model.encoder)
    train(model, {kind: EXAMPLES_OF_KIND[kind](8)})
    assert same_weights(snapshot(model.encoder), before)


@every_kind
def test_the_command_line(kind, tiny, tmp_path):
    def write(name, examples):
        rows = [{"text": e.words or e.text, "text_pair": e.text_pair, "label": e.label} for e in examples]
        lines = (json.dumps({key: value for key, value in row.items() if value is not None}) for row in rows)
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    file, out = write("job.jsonl", EXAMPLES_OF_KIND[kind](40)), tmp_path / "model"
    cli("train", file, "--kind", kind, "--encoder", tiny, "--max-steps", 3, "--out", out)
    model = eb.MultiTaskModel.from_pretrained(out)
    scores = json.loads(cli("evaluate", out, file, "--json").stdout)["tasks"]["job"]
    assert scores == pytest.approx(model.evaluate("job", EXAMPLES_OF_KIND[kind](40)))

    inputs = list(eb.data.example.as_examples(inputs_of(model, kind, name="job")))
    rows = cli("predict", out, write("new.jsonl", inputs)).stdout.splitlines()
    assert close([json.loads(row)["job_prediction"] for row in rows], model.predict("job", inputs))
    assert model.tasks["job"].describe() in cli("inspect", out).stdout


@pytest.mark.parametrize("kind", ["tagging", "question_answering", "masked_lm"])
@pytest.mark.parametrize("head", [eb.heads.Siamese(), eb.heads.Linear(pooling="mean")])
def test_a_head_that_does_not_fit_is_refused(kind, head):
    with pytest.raises(eb.InputError, match="does not fit"):
        replace(task_of(kind), head=head, pairs=None)


@pytest.mark.parametrize("kind", ["tagging", "question_answering", "multi_label"])
def test_an_mlp_serves_tokens_and_spans_alike(kind, make_model):
    model = make_model({kind: replace(task_of(kind), head=eb.heads.MLP())})
    report = train(model, {kind: EXAMPLES_OF_KIND[kind](9)}, batch_size=4)
    assert report.skipped_steps == 0 and np.isfinite(report.losses[-1].tasks[kind])
    assert all(torch.isfinite(parameter).all() for parameter in model.parameters())
