import numpy as np
import pytest
import torch

from extrabert.model.attention import BlockAttention, FlashAttention
from extrabert.model.cpu.attention import SmallBlockAttention, plan_attention
from extrabert.model.cpu.dropout import dropout
from extrabert.model.hardware import CPU, seeded
from tests.conftest import needs_cuda
from tests.support import relative_error

KINDS = [
    pytest.param(SmallBlockAttention, "cpu", torch.float32, 1e-5),
    pytest.param(SmallBlockAttention, "cpu", torch.bfloat16, 2e-2),
    pytest.param(BlockAttention, "cpu", torch.float32, 1e-5),
    pytest.param(BlockAttention, "cuda:0", torch.float32, 1e-5, marks=needs_cuda),
    pytest.param(FlashAttention, "cuda:0", torch.bfloat16, 2e-2, marks=needs_cuda),
]


def attend(kind, query, key, value, lengths, rate):
    return kind(lengths, key.shape[1], key.device)(torch.stack([query, key, value], 1), rate)


def one_sequence_at_a_time(query, key, value, lengths):
    parts = zip(query.split(lengths), key.split(lengths), value.split(lengths), strict=True)
    return torch.cat(
        [
            torch.einsum("hqk,khd->qhd", (torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5).softmax(-1), v)
            for q, k, v in parts
        ]
    )


@pytest.mark.parametrize(("kind", "place", "dtype", "tolerance"), KINDS)
@pytest.mark.parametrize(("seed", "rate"), [(0, 0.0), (1, 0.0), (2, 1e-9)], ids=["0", "1", "on the path for dropout"])
def test_outputs_and_gradients(kind, place, dtype, tolerance, seed, rate):
    rng = np.random.default_rng(seed)
    keys = rng.integers(1, 90, size=rng.integers(2, 20))
    exact = [torch.tensor(rng.normal(size=(n.sum(), 2, 16)), requires_grad=True) for n in [keys] * 3]
    inputs = [tensor.detach().to(place, dtype).requires_grad_() for tensor in exact]

    expected = one_sequence_at_a_time(*exact, keys.tolist())
    actual = attend(kind, *inputs, keys, rate)
    direction = torch.tensor(rng.normal(size=expected.shape))
    expected.backward(direction)
    actual.backward(direction.to(actual))
    assert relative_error(actual.detach().cpu(), expected.detach()) < tolerance
    for ours, reference in zip(inputs, exact, strict=True):
        assert relative_error(ours.grad.cpu(), reference.grad) < tolerance


@pytest.mark.parametrize("lengths", [[240], [170, 170], [170, 163, 120]], ids=["alone", "even", "padded"])
@pytest.mark.parametrize("shift", [0, 32, -32, 128, -128])
@torch.no_grad()
def test_prediction_in_bf16_is_right_however_far_the_scores_are_from_zero(lengths, shift):
    torch.manual_seed(0)
    fused = torch.randn(sum(lengths), 3, 2, 16).bfloat16()
    # One query's scores all become `shift`, which bf16 holds exactly. So it must take the mean of the values.
    fused[:, 1, :, 0], fused[5, 0] = 4, 0
    fused[5, 0, :, 0] = shift
    actual = plan_attention(np.array(lengths), 2, CPU)(fused, 0.0)
    expected = one_sequence_at_a_time(*fused.double().unbind(1), lengths)
    assert relative_error(actual, expected) < 2e-2
    assert relative_error(actual[5], fused[: lengths[0], 2].double().mean(0)) < 2e-2


@pytest.mark.parametrize(("kind", "place", "dtype", "tolerance"), KINDS)
def test_attention_dropout_is_applied_and_backward_uses_the_same_mask(kind, place, dtype, tolerance):
    lengths = np.array([16] * 40 + [8] * 40)
    zeros = torch.zeros(lengths.sum(), 1, 16, device=place, dtype=dtype)
    # With one-hot values, the output is the attention matrix itself.
    values = torch.cat([torch.eye(16)[:length] for length in lengths])[:, None].to(zeros).requires_grad_()
    with seeded(torch.device(place), 0):
        weights = attend(kind, zeros, zeros, values, lengths, 0.25)
    weights.sum().backward()
    long = weights.detach()[:640, 0].float()
    assert (long == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert long.sum(1).mean().item() == pytest.approx(1, abs=0.03)
    assert relative_error(values.grad[:640, 0, 0], long.view(40, 16, 16).sum(1).flatten()) < tolerance


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_keeps_the_mean_and_its_gradient_is_the_mask(rate):
    values = torch.ones(501, 401, requires_grad=True)
    with seeded(CPU, 1):
        dropped = dropout(values, rate)
    dropped.sum().backward()
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert torch.equal(values.grad, dropped)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.02, 0.1, 0.3])
def test_dropout_is_unbiased_for_each_unit_in_each_type(rate, dtype):
    with seeded(CPU, 1):
        masks = torch.stack([dropout(torch.ones(4096, dtype=dtype), rate) for _ in range(1000)]).float()
    assert masks.mean().item() == pytest.approx(1, abs=1e-3)
    assert (masks == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    # Over the calls, a unit's mean and its agreement with its neighbours vary as those of independent draws do.
    assert masks.mean(0).std().item() == pytest.approx(masks.std().item() / 1000**0.5, rel=0.1)
    assert torch.corrcoef(masks[:, :50].T).fill_diagonal_(0).abs().max() < 0.2


def test_a_mask_is_the_same_after_a_larger_one_in_inference_mode():
    def mask():
        with seeded(CPU, 2):
            return dropout(torch.ones(999, requires_grad=True), 0.37)

    before = mask()
    with torch.inference_mode():
        dropout(torch.ones(3_000_000), 0.37)
    assert torch.equal(mask(), before)


def test_a_mask_depends_on_its_key_and_place_alone():
    def masks(*key):
        with seeded(CPU, *key):
            return [dropout(torch.ones(999), 0.5) for _ in range(2)]

    first, second = masks(0, 7, 0)
    torch.rand(5)
    state = torch.get_rng_state()
    assert torch.equal(masks(0, 7, 0)[1], second)
    assert torch.equal(torch.get_rng_state(), state)
    for other in (second, masks(1, 7, 0)[0], masks(0, 8, 0)[0], masks(0, 7, 1)[0]):
        assert not torch.equal(first, other)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_cuda)])
def test_many_short_texts_fit_a_gpus_grid(device):
    attention = BlockAttention(np.full(6000, 2), 12, torch.device(device))
    assert 12 * max(rows for rows, _ in attention.blocks.shapes) <= 65535
    assert attention(torch.ones(12000, 3, 12, 8, device=device), 0.0).allclose(torch.ones((), device=device))
