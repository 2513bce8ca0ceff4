"""The CPU's kernels and cached weights, and the work that is done only once."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

import extrabert as eb
from extrabert.model import cpu, hardware, packing
from extrabert.model.cpu import onednn
from extrabert.model.cpu.attention import FirstTokenBatch
from extrabert.model.cpu.linear import CachedLinear, CachedMatmul
from tests.model.test_families import random_checkpoint, states_and_gradients
from tests.support import SMALL, moods, rated_pairs, relative_error, three_data, three_tasks, train, with_dev

needs_onednn = pytest.mark.skipif(not hardware.has_onednn(), reason="needs an x86 CPU")


def cached_linear(*shape, bias=True, int8=False):
    layer = CachedLinear(*shape, bias)
    layer.matmul = CachedMatmul(int8=int8)
    return layer


@pytest.fixture
def caching(monkeypatch):
    """Makes every CPU cache its weights in bf16, with or without the instructions that would make that pay."""

    def packed(weight):
        copy = weight.clone()
        return lambda rows, bias: functional.linear(rows, copy, bias)

    monkeypatch.setattr("extrabert.model.cpu.linear._onednn_is_faster", lambda dtype, few_rows: dtype == torch.bfloat16)
    monkeypatch.setattr(onednn, "packed", packed)
    monkeypatch.setattr(onednn, "linear", functional.linear)


@pytest.mark.parametrize(
    ("form", "tolerance"), [("fp32", 1e-5), ("bf16", 1e-2), pytest.param("int8", 2e-2, marks=needs_onednn)]
)
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_kept_form_is_right_and_follows_its_weight(form, tolerance, bias):
    torch.manual_seed(0)
    layer, rows = (
        cached_linear(320, 400, bias=bias, int8=form == "int8"),
        torch.randn(5, 320) * torch.tensor([[1e-3], [1], [1e3], [1], [0]]),
    )
    changes = [lambda: None, lambda: layer.weight[300].mul_(-9), lambda: layer.weight.data[:, 319].neg_()]
    for change in changes:
        change()
        expected = functional.linear(rows, layer.weight, layer.bias)
        with torch.autocast("cpu", torch.bfloat16, enabled=form == "bf16"):
            for actual in (layer(rows), copy.deepcopy(layer)(rows)):
                assert all(relative_error(a, b) < tolerance for a, b in zip(actual[:4], expected, strict=False))
                assert actual.isfinite().all()


@needs_onednn
@pytest.mark.parametrize("rows", [1, 333, 2600])
def test_onednn_gives_the_gradients_of_torchs_own_matmul(rows):
    torch.manual_seed(0)
    dtype, tolerance = torch.float32, 1e-5
    exact = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in [(rows, 70), (90, 70), (90,)]]
    narrow = [tensor.detach().to(dtype).requires_grad_() for tensor in exact]
    expected, actual, direction = functional.linear(*exact), onednn.linear(*narrow), torch.randn(rows, 90)
    expected.backward(direction.double())
    actual.backward(direction.to(dtype))
    assert relative_error(actual.detach(), expected.detach()) < tolerance
    assert all(relative_error(ours.grad, theirs.grad) < tolerance for ours, theirs in zip(narrow, exact, strict=True))


@needs_onednn
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_levels_never_wrap_round(dtype):
    if dtype == torch.bfloat16 and not hardware.has_native_bf16(hardware.CPU):
        pytest.skip("needs a CPU with bf16")
    rows = torch.diag(torch.linspace(1, 2, 256) * torch.tensor([1, -1]).repeat(128)).to(dtype)
    torch.testing.assert_close(onednn.quantised(torch.eye(256))(rows, None), rows, rtol=0.02, atol=0)


@needs_onednn
@torch.no_grad()
def test_int8_sums_do_not_overflow():
    layer = cached_linear(64, 16, bias=False, int8=True)
    layer.weight.fill_(1)
    assert layer(torch.ones(1, 64)).flatten().tolist() == pytest.approx([64] * 16)


@needs_onednn
def test_int8_is_close_to_fp32_whatever_else_is_in_the_batch(from_hub):
    texts = ["A cat naps.", "", "The long film goes on and on. " * 40]
    exact, rounded = (eb.BertEncoder.from_pretrained(from_hub(SMALL), precision=name) for name in ("fp32", "int8"))
    together = rounded.embed(texts)
    assert 1e-4 < relative_error(torch.tensor(together), torch.tensor(exact.embed(texts))) < 0.05
    np.testing.assert_allclose(rounded.embed(texts[:1])[0], together[0], atol=0.01)


@needs_onednn
def test_int8_trains_only_heads(tiny):
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, precision="int8"), three_tasks())
    with pytest.raises(eb.InputError, match="int8 cannot train"):
        train(model, three_data())
    model.encoder.freeze()
    assert train(model, three_data()).skipped_steps == 0


def test_masks_are_filled_from_word_vectors_that_another_task_has_trained(from_hub, caching):
    tasks = {"words": eb.MaskedLM(), "mood": three_tasks()["mood"]}
    model, text = (
        eb.MultiTaskModel(eb.BertEncoder.from_pretrained(from_hub(SMALL), device="cpu", precision="bf16"), tasks),
        ["A [MASK] film."],
    )
    before = model.predict("words", text, top=5)
    train(model, {"mood": moods(24)})
    # A copy has no kept weights.
    assert model.predict("words", text, top=5) == copy.deepcopy(model).predict("words", text, top=5) != before


def counting(model):
    sequences = []
    pack = model.encoder.pack
    model.encoder.pack = lambda given: sequences.extend(given) or pack(given)
    return sequences


def test_a_frozen_encoder_reads_each_text_once_and_trains_the_same_heads(make_model, monkeypatch):
    data = with_dev(three_data())
    kept, recomputed = make_model(frozen=True), make_model(frozen=True)
    sequences = counting(kept)
    train(kept, data, 4)
    assert len(sequences) <= (24 + 5) + (16 + 5) + 2 * (12 + 5)
    monkeypatch.setattr("extrabert.training.feature_cache.MAX_CACHE_BYTES", 0)
    train(recomputed, data, 4)
    torch.testing.assert_close(kept.heads.state_dict(), recomputed.heads.state_dict(), atol=1e-4, rtol=0)


def test_a_siamese_head_reads_each_distinct_text_once(make_model):
    model = make_model({"score": eb.Regression(head=eb.heads.Siamese())})
    texts = list({example.text for example in moods(40)})
    pairs = [(first, second) for first in texts for second in texts] + [rated_pairs(1)[0].texts]
    sequences = counting(model)
    answers = model.predict("score", pairs)
    assert len(sequences) == len({text for pair in pairs for text in pair})
    assert answers[::97] == pytest.approx([model.predict("score", [pair])[0] for pair in pairs[::97]], abs=1e-5)


def test_a_layer_works_in_inference_mode_and_trains_its_bias_alone():
    rows = torch.randn(5, 320)
    with torch.inference_mode():
        layer = cached_linear(320, 400)
        torch.testing.assert_close(layer(rows), functional.linear(rows, layer.weight, layer.bias))
    layer = cached_linear(320, 400)
    layer.weight.requires_grad = False
    layer(rows).sum().backward()
    assert layer.bias.grad.tolist() == [5] * 400


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_the_network_is_correct_without_the_kernels(family, tiny, tmp_path, monkeypatch):
    random_checkpoint(tmp_path, tiny, family)
    options = {"device": "cpu", "precision": "fp32", "dropout": 0}
    fast = states_and_gradients(eb.BertEncoder.from_pretrained(tmp_path, **options))
    monkeypatch.setattr(cpu, "swap_in_kernels", lambda network: None)
    monkeypatch.setattr(
        cpu, "pack", lambda sequences, heads, width, training: packing.pack(sequences, heads, hardware.CPU)
    )
    plain = eb.BertEncoder.from_pretrained(tmp_path, **options)
    assert not any(type(module).__module__.startswith("extrabert.model.cpu") for module in plain.modules())
    assert all(relative_error(a, b) < 1e-4 for a, b in zip(states_and_gradients(plain), fast, strict=True))


@pytest.mark.parametrize("name", ["qkv", "attention_out", "up", "down"])
@pytest.mark.parametrize("layer", [0, -1])
def test_a_hook_and_a_lora_wrapper_see_a_plain_linear_layer(name, layer, from_hub):
    class LoRA(torch.nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.a, self.b = (
                base,
                torch.randn(2, base.in_features) / 9,
                torch.randn(base.out_features, 2) / 9,
            )

        def forward(self, rows):
            return self.base(rows) + rows @ self.a.T @ self.b.T

    wrapped, merged = (eb.BertEncoder.from_pretrained(from_hub(SMALL), device="cpu", precision="fp32") for _ in "ab")
    linear, seen = getattr(merged.layers[layer], name), []
    linear.register_forward_hook(lambda module, inputs, outputs: seen.append((*inputs, outputs)))
    before = merged.embed(["A cat naps."])
    [(rows, outputs)] = seen
    torch.testing.assert_close(outputs, functional.linear(rows, linear.weight, linear.bias), atol=1e-4, rtol=0)

    setattr(wrapped.layers[layer], name, lora := LoRA(getattr(wrapped.layers[layer], name)))
    linear.weight.data += lora.b @ lora.a
    np.testing.assert_allclose(wrapped.embed(["A cat naps."]), merged.embed(["A cat naps."]), atol=1e-4)
    assert not np.allclose(merged.embed(["A cat naps."]), before, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_first_token_attention_equals_plain_attention_with_its_gradient(seed):
    random = np.random.default_rng(seed)
    sequences = [eb.Tokens(np.zeros(length, np.int32), length) for length in random.integers(1, 90, 2 + 9 * seed)]
    fast, plain = cpu.pack(sequences, 2, 16, training=True), packing.pack(sequences, 2, torch.device("cpu"))
    assert isinstance(fast, FirstTokenBatch)
    qkv = torch.from_numpy(random.standard_normal((len(fast.ids), 3, 2, 8), np.float32)).requires_grad_()
    ours, expected = (b.attend(qkv[: len(b.ids)], 0.0, None, True)[: len(sequences)] for b in (fast, plain))
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), qkv) for each in (ours, expected)))


@pytest.mark.skipif(not hardware.has_native_bf16(hardware.CPU), reason="needs a CPU with bf16")
@pytest.mark.parametrize("count", [300, 1100])
def test_bf16_training_gives_the_gradients_of_a_plain_linear_layer(count):
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(64, 48), torch.randn(count, 64, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = CachedMatmul()(rows, layer.weight, layer.bias), layer(rows)
    ours, plain = (torch.autograd.grad(o.float().square().sum(), [rows, *layer.parameters()]) for o in outputs)
    assert all((a - b).norm() < 0.01 * b.norm() for a, b in zip(ours, plain, strict=True))
