"""A row is encoded once for all its tasks."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import torch

import extrabert as eb
from extrabert.data import Example, PartialLabels, Splits
from extrabert.tasks.rows import Rows, group_by_shared_texts
from extrabert.training.step import compute_gradients
from tests.support import (
    encode,
    every_strategy,
    flat_gradient,
    moods,
    relative_error,
    rows_of,
    same_weights,
    snapshot,
    tagged,
    train,
    unseen,
)
from tests.training.test_resume import interrupt
from tests.training.workers import shared_data, shared_tasks


def count_sequences(model):
    read, pack = Counter(), model.encoder.pack
    model.encoder.pack = lambda sequences: read.update({model.encoder.training: len(sequences)}) or pack(sequences)
    return read


@pytest.mark.parametrize("name", every_strategy())
@pytest.mark.parametrize("tokens_per_pass", [10_000, 40])
def test_the_shared_gradient_is_that_of_separate_rows(name, tokens_per_pass, make_model):
    model = make_model(shared_tasks(), dropout=0).train()
    batch, gradients, read = encode(model, shared_data(12)), [], count_sequences(model)
    for rows in (rows_of(batch), list(Rows(batch))):
        read.clear(), model.zero_grad()
        compute_gradients(model, every_strategy()[name], rows, 0, tokens_per_pass=tokens_per_pass)
        gradients.append(flat_gradient(model))
    assert relative_error(*gradients) < 1e-4 and read.total() == 12


def test_the_shared_gradient_is_the_sum_of_each_tasks_own(make_model):
    model = make_model(shared_tasks(), dropout=0).train()
    batch, separate = encode(model, shared_data(12)), 0
    for name, items in batch.items():
        compute_gradients(model, eb.Sum(), rows_of({name: items}), 0)
        separate = separate + flat_gradient(model)
        model.zero_grad()
    compute_gradients(model, eb.Sum(balance=0), list(Rows(batch)), 0)
    assert relative_error(flat_gradient(model), separate) < 1e-5


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_several_backward_passes_with_activation_checkpointing(precision, make_model):
    model, gradients = make_model(shared_tasks(), precision=precision).train(), []
    for model.encoder.activation_checkpointing in (False, True):
        model.zero_grad()
        compute_gradients(model, eb.PCGrad(), list(Rows(encode(model, shared_data(12)))), 0)
        gradients.append(flat_gradient(model))
    assert relative_error(*gradients) < 1e-5


@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(main="length"), eb.Uncertainty()], ids=repr)
def test_training_and_scoring_read_each_text_once(strategy, make_model):
    model = make_model(shared_tasks())
    dev = {name: [replace(e, text=e.text + " cats") for e in rows] for name, rows in shared_data(10, 1).items()}
    dev["words"] = unseen(shared_data(10, 1)["words"])
    data = {name: Splits(rows, dev[name]) for name, rows in shared_data(64).items()}
    read = count_sequences(model)
    report = train(model, data, 2, strategy)
    assert (report.steps, read[True], read[False]) == (4, 2 * 64, 2 * 10)
    assert all(task.drawn == 2 * task.examples and task.dev_examples for task in report.tasks.values())
    read.clear()
    together = model.evaluate_all(dev)
    assert read.total() == 10 and all(together[n] == pytest.approx(model.evaluate(n, dev[n]), abs=1e-4) for n in dev)


def test_a_frozen_encoder_reads_each_text_once_in_the_whole_run(make_model):
    model = make_model(shared_tasks(), frozen=True)
    data, read = shared_data(64), count_sequences(model)
    train(model, data, 3)
    assert read.total() == len({example.text for example in data["mood"]})


def test_a_plan_of_its_own_keeps_each_tasks_turns(make_model):
    report = train(make_model(shared_tasks()), shared_data(32), 1, eb.Sequential())
    assert report.steps == 3


def test_both_labels_of_a_pair_share_it_and_masked_texts_do_not(make_model):
    pairs = [Example(a.text, b.text, a.label) for a, b in zip(moods(32), moods(32, 1), strict=True)]
    classes = eb.Classification(["bad", "good"])
    tasks = {"a": classes, "b": classes, "apart": replace(classes, head=eb.heads.Siamese()), "c": classes}
    model = make_model(tasks | {"lm": eb.MaskedLM()})
    data = {"a": pairs, "b": pairs[::-1], "apart": pairs, "c": moods(32), "lm": [Example(e.text) for e in moods(32)]}
    assert train(model, data, 1).steps == 4


def test_a_few_texts_in_common_make_no_group(make_model):
    model = make_model({name: eb.Classification(["bad", "good"]) for name in "abc"})
    texts = list({example.text: example for example in moods(300)}.values())
    batch = encode(model, {"a": texts[:20], "b": texts[:100], "c": texts[90:200]})
    assert sorted(group_by_shared_texts(batch)) == [["a", "b"], ["c"]]


def test_rows_hold_every_example_once(make_model):
    model = make_model({name: eb.Classification(["bad", "good"]) for name in "abc"})
    for seed in range(20):
        rng = random.Random(seed)
        batch = encode(model, {name: rng.choices(moods(6), k=rng.randint(0, 12)) for name in "abc"})
        rows = Rows(batch)
        found = rows.by_example([{name: id(item) for name, item in row.items()} for row in rows])
        assert found == {name: list(map(id, items)) for name, items in batch.items()}
        assert sum(map(len, rows)) == sum(map(len, batch.values()))
        assert all(len({item.sequences[0].ids.tobytes() for item in row.values()}) == 1 for row in rows)


@pytest.mark.parametrize("strategy", [eb.Sum, eb.Uncertainty])
@pytest.mark.parametrize("frozen", [False, True])
def test_resuming_is_exact(strategy, frozen, make_model, device, tmp_path):
    if device != "cpu":
        pytest.skip("only a CPU repeats a run bit for bit")
    whole, resumed = (make_model(shared_tasks(), frozen=frozen) for _ in range(2))
    report = train(whole, shared_data(50), 3, strategy(), batch_size=16)
    options = {"batch_size": 16, "checkpoint": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        stopped = make_model(shared_tasks(), frozen=frozen)
        train(stopped, shared_data(50), 3, strategy(), callbacks=interrupt(5), **options)
    again = train(resumed, shared_data(50), 3, strategy(), resume=True, **options)
    assert same_weights(snapshot(whole), snapshot(resumed))
    assert [task.drawn for task in again.tasks.values()] == [task.drawn for task in report.tasks.values()]


def test_an_unknown_label_gets_no_gradient_and_no_score():
    task, label = eb.MultiLabel(["a", "b", "c"]), PartialLabels(["a"], unknown=["b"])
    outputs = torch.zeros(1, 3, requires_grad=True)
    task.loss(outputs, torch.tensor(task.target(label))[None]).backward()
    assert outputs.grad.tolist() == [[-0.5, 0, 0.5]]
    assert task.score([["a", "b"]], [label])["micro_f1"] == 1 > task.score([["a", "c"]], [label])["micro_f1"]


def test_entities_as_spans_are_learnt_as_their_tags_are(make_model):
    def as_spans(example):
        starts = [at for at, tag in enumerate(example.label) if tag[0] == "B"]
        ends = [at + (example.label[at] == "B-bad") for at in starts]
        places = zip(starts, ends, strict=True)
        spans = [(example.spans[a][0], example.spans[b][1], example.label[a][2:]) for a, b in places]
        return Example(example.text, label=spans)

    models = [make_model({"x": eb.Tagging(["O", "B-good", "B-bad", "I-bad"])}) for _ in range(2)]
    for model, form in zip(models, (lambda example: example, as_spans), strict=True):
        train(model, {"x": Splits(list(map(form, tagged(200))), list(map(form, tagged(40, 1))))}, 8, learning_rate=3e-3)
    by_word, by_span = (model.report for model in models)
    assert by_span.scores["x"] == {k: v for k, v in by_word.scores["x"].items() if k != "accuracy"}
    assert by_span.scores["x"]["f1"] > 0.9 and by_span.tasks["x"].baseline["f1"] == 1
