import pytest
import torch

import extrabert as eb

aggregation = pytest.importorskip("torchjd.aggregation")
TASKS = ["a", "b", "c", "d"]


def gradients(seed):
    return torch.randn(len(TASKS), 6, generator=torch.Generator().manual_seed(seed))


def update(strategy, seed):
    rows = gradients(seed)
    torch.manual_seed(seed)
    return strategy.weigh(TASKS, rows @ rows.T, torch.ones(len(TASKS))) @ rows


@pytest.mark.parametrize("seed", range(20))
def test_our_all_pairs_pcgrad_is_torchjds_under_the_same_order(seed):
    torch.manual_seed(seed)
    expected = aggregation.PCGrad()(gradients(seed))
    torch.testing.assert_close(update(eb.PCGrad(), seed), expected)


@pytest.mark.parametrize(
    ("name", "options"), [("UPGrad", {}), ("MGDA", {}), ("CAGrad", {"c": 0.5}), ("AlignedMTL", {})]
)
def test_the_adapter_gives_the_aggregators_update(name, options):
    expected = getattr(aggregation, name)(**options)(gradients(0))
    instance = getattr(aggregation, f"{name}Weighting")(**options)
    for strategy in (eb.TorchJD(name, options), eb.TorchJD(instance)):
        torch.testing.assert_close(update(strategy, 0), expected)


@pytest.mark.parametrize(
    "make",
    [
        aggregation.GradVacWeighting,
        aggregation.PCDWeighting,
        lambda: aggregation.CRMOGMWeighting(aggregation.MGDAWeighting()),
    ],
)
def test_a_weightings_state_carries_over(make):
    unbroken, resumed = eb.TorchJD(make()), eb.TorchJD(make())
    for seed in range(3):
        update(unbroken, seed)
    resumed.load_state_dict({name: tensor.clone() for name, tensor in unbroken.state_dict().items()})
    assert repr(resumed.arguments()) == repr(unbroken.arguments())
    assert torch.equal(update(resumed, 3), update(unbroken, 3))


@pytest.mark.parametrize(("weighting", "message"), [("Nope", "UPGrad"), ("CAGrad", "'c'"), ("MoDo", "Gramian")])
def test_wrong_weightings(weighting, message):
    with pytest.raises(eb.InputError, match=message):
        eb.TorchJD(weighting)
