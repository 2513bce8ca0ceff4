import copy
from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.training.optimizer import Optimizer, default_learning_rate
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients
from tests.multitask.custom import Count, Wide
from tests.support import drawing, encode, moods, rated_pairs, rows_of, same_weights, snapshot, three_data, train

STRATEGIES = [eb.Sum(), eb.Sum(equal_batches=True), eb.Sequential(), eb.PCGrad(main="mood")]


@pytest.mark.parametrize("strategy", STRATEGIES, ids=repr)
def test_huge_targets_beside_a_classifier_both_learn(make_model, strategy):
    model = make_model({"mood": eb.Classification(["bad", "good"], head=eb.heads.MLP()), "price": eb.Regression()})
    data = {"mood": Splits(moods(200), moods(50, 1)), "price": Splits(*(rated_pairs(200, s, 3e5) for s in (2, 3)))}
    report = train(model, data, 12, strategy, learning_rate=3e-3, head_learning_rate=3e-3)
    assert report.scores["mood"]["accuracy"] > 0.95
    assert report.scores["price"]["mean_error"] < 6e4
    assert report.scores == model.evaluate_all(data)
    assert [entry.epoch for entry in report.history] == list(range(1, 13))


def test_a_users_kind_of_task_learns(make_model):
    model = make_model({"count": Count(head=Wide(32))})
    train(model, {"count": rated_pairs(200)}, 10, learning_rate=3e-3, head_learning_rate=3e-3)
    assert model.evaluate("count", rated_pairs(50, 1))["exact"] > 0.8


@pytest.mark.parametrize("head", [eb.heads.MLP(), Wide(8)], ids=["ours", "a user's"])
def test_a_lone_row_trains_a_batch_norm_head(make_model, head):
    model = make_model({"mood": eb.Classification(["bad", "good"], head=head)})
    report = train(model, {"mood": moods(33)}, batch_size=32)
    assert (report.steps, report.tasks["mood"].drawn, report.tasks["mood"].never_seen) == (2, 33, 0)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(main="mood")], ids=repr)
@pytest.mark.parametrize("head", [eb.heads.MLP(depth=2), eb.heads.Siamese(projection=8), eb.heads.Linear()], ids=repr)
def test_a_head_moves_wholly_in_its_steps_and_not_at_all_in_others(make_model, strategy, head):
    model = make_model({"mood": eb.Classification(["bad", "good"]), "joint": eb.Regression(head=head)}).train()
    optimizer = Optimizer(model, Settings())
    batch = encode(model, {"mood": moods(8), "joint": rated_pairs(8)})
    before, pooler = snapshot(model.head("joint")), snapshot(model.encoder.pooler)
    compute_gradients(model, strategy, rows_of(batch))
    assert all(parameter.grad.abs().max() > 1e-6 for parameter in model.head("joint").parameters())
    optimizer.update(0.5)
    after = snapshot(model.head("joint"))
    assert not any(torch.equal(before[name], after[name]) for name in before)

    ignored = [replace(item, count=0) for item in batch["joint"]]
    for step in ({"mood": batch["mood"]}, {"mood": batch["mood"], "joint": ignored}, {"joint": ignored}):
        compute_gradients(model, strategy, rows_of(step))
        optimizer.update(0.5)
    assert same_weights(after, snapshot(model.head("joint")))
    assert same_weights(pooler, snapshot(model.encoder.pooler))
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def test_the_update_is_plain_clipped_adamw(make_model):
    model = make_model(dropout=0).train()
    reference, batch = copy.deepcopy(model), encode(model, three_data())
    settings = Settings(learning_rate=1e-3, head_learning_rate=1e-3, warmup=0, decay="constant", weight_decay=0)
    ours, theirs = Optimizer(model, settings), torch.optim.AdamW(reference.parameters(), 1e-3, weight_decay=0)
    for scale in (50, 0.01, 5):
        model.zero_grad()
        compute_gradients(model, eb.Sum(), rows_of(batch))
        for mine, other in zip(model.parameters(), reference.parameters(), strict=True):
            other.grad = None if mine.grad is None else mine.grad.mul_(scale).clone()
        ours.update(0.5)
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        theirs.step()
    torch.testing.assert_close(snapshot(model), snapshot(reference))


def test_rates():
    assert [Settings(warmup=0.1).rate_factor(at) for at in (0, 0.05, 0.1, 0.55, 1)] == pytest.approx(
        [0, 0.5, 1, 0.5, 0]
    )
    assert [default_learning_rate(128), default_learning_rate(768)] == pytest.approx([4e-4, 4e-5], rel=0.01)


@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(main="mood")], ids=repr)
def test_a_frozen_encoder_stays_put(make_model, strategy):
    model = make_model(frozen=True)
    encoder, heads = snapshot(model.encoder), snapshot(model.heads)
    train(model, three_data(), strategy=strategy)
    assert same_weights(encoder, snapshot(model.encoder)) and not same_weights(heads, snapshot(model.heads))
    assert not model.train().encoder.training
    model.encoder.freeze(False)
    train(model, three_data(), strategy=strategy)
    assert not same_weights(encoder, snapshot(model.encoder))


def test_the_seed_fixes_a_run_and_leaves_the_callers_generator_alone(tiny):
    def weights(seed):
        model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, device="cpu"), {"x": eb.Regression()})
        train(model, {"x": rated_pairs(40)}, seed=seed)
        return snapshot(model)

    first = weights(0)
    torch.rand(3)
    state = torch.get_rng_state()
    assert same_weights(first, weights(0)) and not same_weights(first, weights(1))
    assert torch.equal(state, torch.get_rng_state())


def test_no_row_comes_twice_before_every_row_has_come_once(tiny):
    examples = [Example("cat", label=index) for index in range(10)]
    draw = drawing(eb.Classification(range(10)), examples, eb.BertEncoder.from_pretrained(tiny).tokenizer)
    drawn = [int(item.targets[0]) for count in (3, 9, 1, 17) for item in draw(count)]
    laps = [drawn[start : start + 10] for start in (0, 10, 20)]
    assert all(sorted(lap) == list(range(10)) for lap in laps)
    assert laps[0] != laps[1] != laps[2]


def test_the_report_counts_unseen_and_cut_rows(make_model):
    data = {"mood": [*moods(99), Example("cat " * 100, label="good")], "joint": rated_pairs(10)}
    usage = train(make_model(), data).tasks
    assert (usage["mood"].cut, usage["joint"].cut, usage["joint"].never_seen) == (1, 0, 0)
    assert usage["mood"].never_seen == 100 - usage["mood"].drawn == usage["joint"].drawn - 10 > 0


def test_texts_are_tokenized_once_and_a_summed_step_is_one_pass(make_model, monkeypatch):
    model, calls = make_model(), Counter()
    tokenize = model.encoder.tokenizer.encode
    monkeypatch.setattr(
        model.encoder.tokenizer, "encode", lambda texts, **kw: calls.update(texts=len(texts)) or tokenize(texts, **kw)
    )
    model.encoder.register_forward_hook(lambda *_: calls.update(passes=1))
    report = train(model, three_data((24, 16, 12)), 3)
    assert calls == {"texts": 24 + 16 + 2 * 12, "passes": report.steps}


def test_a_task_can_vary_an_example_at_each_draw(tiny):
    @dataclass(frozen=True)
    class Noisy(eb.Regression):
        def augment(self, encoded, random):
            return replace(encoded, targets=encoded.targets + random.normal())

    draw = drawing(Noisy(), [Example("cat", label=0)], eb.BertEncoder.from_pretrained(tiny).tokenizer)
    assert len({item.targets[0] for count in (2, 2) for item in draw(count)}) == 4


def test_a_users_strategy_plans_and_weighs(make_model):
    class OnlyHeads(eb.Strategy):
        def plan(self, sizes, batch_size, epoch, epochs):
            return [{"mood": 4, "joint": 2}] * 3

        def weigh(self, tasks, gram, losses):
            assert list(tasks) == ["mood", "joint"] and gram.shape == (2, 2) and losses.shape == (2,)
            return [0, 0]

    model = make_model()
    encoder, head = snapshot(model.encoder), snapshot(model.head("mood"))
    assert train(model, three_data(), strategy=OnlyHeads(), weight_decay=0).steps == 3
    assert same_weights(encoder, snapshot(model.encoder)) and not same_weights(head, snapshot(model.head("mood")))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"moood": moods(4)}, {}, "Unknown task 'moood'"),
        ({"mood": moods(4)}, {"strategy": eb.PCGrad(main="moood")}, "Unknown main task 'moood'"),
        ({"mood": [*moods(4), Example("a", label="meh", id="r5")]}, {}, r"example 4 \(id r5\).*'meh'"),
        ({"mood": Splits(moods(4), [Example("a", label="meh")])}, {}, "'meh' is not among"),
        ({"mood": [*moods(4), Example("a", "b", "good")]}, {}, "example 4: it is a pair"),
        ({"apart": [Example("a", label=0)]}, {}, "takes pairs"),
        ({"mood": ["just a text"]}, {}, "no label"),
        ({"mood": []}, {}, "no training examples"),
        ({}, {}, "by name"),
        ({"mood": moods(4)}, {"epochs": 0}, "epochs"),
        ({"mood": moods(4)}, {"batch_size": 0}, "batch_size"),
        ({"mood": moods(4)}, {"strategy": "sum"}, r"eb\.Sum\(\)"),
    ],
)
def test_bad_input_is_refused_before_anything_changes(make_model, data, options, message):
    model = make_model()
    weights, tasks = snapshot(model), dict(model.tasks)
    with pytest.raises(eb.InputError, match=message):
        train(model, data, **options)
    assert same_weights(weights, snapshot(model)) and tasks == model.tasks
