import random
from collections import Counter

import pytest
import torch

import extrabert as eb
from extrabert.training.step import compute_gradients
from tests.support import encode, flat_gradient, relative_error, rows_of, three_data

PAPER_SIZES = {"sentiment": 8544, "paraphrase": 141506, "similarity": 6040}


def the_papers_update(main, others):
    projected = [g - (g @ main) / (main @ main) * main if g @ main < 0 else g for g in others]
    return torch.stack([main, *projected]).mean(0)


def totals(steps):
    return sum(map(Counter, steps), Counter())


@pytest.mark.parametrize("seed", range(20))
def test_pcgrad_is_the_papers_formula(seed):
    torch.manual_seed(seed)
    count = seed % 5 + 1
    gradients = torch.randn(count, 7, dtype=torch.float64) * 10 ** torch.randn(count, 1)
    names, main = [f"t{index}" for index in range(count)], seed % count
    weights = eb.PCGrad(main=names[main]).weigh(names, gradients @ gradients.T, torch.ones(count))
    others = [gradient for index, gradient in enumerate(gradients) if index != main]
    torch.testing.assert_close(weights @ gradients, the_papers_update(gradients[main], others))


@pytest.mark.parametrize("balance", [0, 0.5])
def test_pcgrad_is_the_papers_formula_on_a_real_step(make_model, balance):
    model = make_model(dropout=0)
    batch = encode(model, three_data((4, 3, 2)))
    alone, heads = {}, {}
    for name, items in batch.items():
        model.zero_grad()
        targets = torch.tensor([item.targets[0] for item in items], device=model.encoder.device)
        task = model.tasks[name]
        (
            task.weight
            * (len(items) / 3) ** balance
            * task.loss(model(rows_of({name: items}))[name], targets)
            / len(items)
        ).backward()
        alone[name], heads[name] = flat_gradient(model.encoder).double(), flat_gradient(model.head(name))
    assert any(a @ b < 0 for a in alone.values() for b in alone.values()), "the case must hold a conflict"

    for main in batch:
        model.zero_grad()
        compute_gradients(model, eb.PCGrad(main=main, balance=balance), rows_of(batch))
        expected = the_papers_update(alone[main], [alone[name] for name in batch if name != main])
        assert relative_error(flat_gradient(model.encoder), expected) < 1e-5
        assert all(relative_error(flat_gradient(model.head(name)), heads[name]) < 1e-5 for name in batch)

    model.zero_grad()
    compute_gradients(model, eb.Sum(balance=balance), rows_of(batch))
    assert relative_error(flat_gradient(model.encoder), sum(alone.values())) < 1e-5


@pytest.mark.parametrize("tasks", [["main", "other"], ["another", "other"]])
def test_a_zero_or_absent_main_gradient_gives_the_plain_mean(tasks):
    gram = torch.tensor([[0.0, 0.0], [0.0, 4.0]])
    assert eb.PCGrad(main="main").weigh(tasks, gram, torch.ones(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("seed", range(30))
def test_an_epoch_holds_as_many_examples_as_the_data_in_full_steps(seed):
    rng = random.Random(seed)
    sizes = {f"t{index}": int(10 ** rng.uniform(0, 3.5)) for index in range(rng.randint(1, 6))}
    batch_size, epochs = rng.randint(1, 64), rng.randint(1, 10)
    steps = eb.Sum(size_exponent=rng.random()).plan(sizes, batch_size, 0, epochs)
    drawn = totals(steps)
    assert drawn.total() == sum(sizes.values())
    assert all(sum(step.values()) == batch_size for step in steps[:-1])
    assert all(count > 0 for step in steps for count in step.values())
    assert all(0 < drawn[name] * epochs <= size * (epochs + 3) for name, size in sizes.items())


@pytest.mark.parametrize("strategy", [eb.Sum(), eb.PCGrad(main="small")])
def test_a_small_task_is_present_to_the_end_without_endless_repeats(strategy):
    steps = strategy.plan({"small": 10, "large": 1000}, 32, 2, 3)
    assert set(steps[-1]) == {"small", "large"}
    assert totals(steps[:16])["small"] == totals(steps[16:])["small"] == 10


def test_the_papers_rule_lets_a_task_sit_out():
    steps = eb.Sum(equal_batches=True).plan(PAPER_SIZES, 96, 0, 1)
    assert totals(steps) == PAPER_SIZES
    assert steps[0] == dict.fromkeys(PAPER_SIZES, 32)
    assert sum("sentiment" in step for step in steps) / len(steps) == pytest.approx(0.06, abs=0.001)


def test_equal_shares_and_the_papers_rule_add_plain_means():
    assert eb.Sum().loss_weights({"a": 8, "b": 8}) == eb.Sum(equal_batches=True).loss_weights({"a": 8, "b": 1})
    assert eb.Sum().loss_weights({"a": 8, "b": 8}) == {"a": 1, "b": 1}
    assert eb.Sum(balance=1).loss_weights({"a": 6, "b": 2}) == {"a": 1.5, "b": 0.5}


def test_sequential_finishes_one_task_before_the_next():
    assert eb.Sequential().plan({"a": 5, "b": 2}, 4, 0, 1) == [{"a": 4}, {"a": 1}, {"b": 2}]


def test_uncertainty_descends_its_objective_as_autograd_does():
    strategy, losses = eb.Uncertainty(rate=0.1), torch.tensor([4.0, 0.25])
    log_variances = torch.zeros(2, requires_grad=True)
    descent = torch.optim.SGD([log_variances], 0.1)
    for _ in range(100):
        weights = strategy.weigh(["a", "b"], torch.eye(2), losses)
        torch.testing.assert_close(weights, (-log_variances).exp().detach())
        ((-log_variances).exp() * losses + log_variances).sum().backward()
        descent.step()
        descent.zero_grad()
    assert weights.tolist() == pytest.approx([0.25, 4], rel=0.01)
