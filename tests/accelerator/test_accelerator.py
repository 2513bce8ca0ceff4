"""What a GPU would run, checked without one."""

import subprocess
import sys

import pytest
import torch

import extrabert as eb
from extrabert.model import hardware
from tests.support import ROOT, documents, moods, run_python, snapshot, three_data, train


def test_on_the_pretend_device():
    """In a process of its own, because a device cannot be unregistered."""
    command = [sys.executable, "-m", "pytest", "-q", "-n", "0", "--tb=short", "tests/accelerator/checks.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("capability", "precision"), [((6, 0), "fp32"), ((7, 5), "fp16"), ((9, 0), "bf16")])
def test_a_cards_default_precision(capability, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert hardware.choose_precision("auto", torch.device("cuda")) == precision


def test_a_gpu_that_torch_cannot_use_is_pointed_out(tiny, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    eb.train({"mood": moods(20)}, tiny, max_steps=1, precision="fp32")
    assert "Running on the CPU, in fp32. This machine has NVIDIA's driver" in capsys.readouterr().err


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a machine without Apple's GPU")
def test_a_device_that_is_not_there_is_refused(tiny):
    with pytest.raises(eb.InputError, match="no mps device"):
        eb.BertEncoder.from_pretrained(tiny, device="mps")


def test_clipping_and_skipping_outside_the_fused_kernel_give_the_same_weights(make_model, monkeypatch):
    def trained():
        model, passes = make_model(), iter([1, torch.nan, 1, 1])
        model.head("mood").register_forward_hook(lambda module, inputs, outputs: outputs * next(passes))
        assert train(model, three_data(), 2, clip_norm=0.01, learning_rate=1e-2).skipped_steps == 1
        return snapshot(model)

    expected = trained()
    monkeypatch.setattr(hardware, "fused_adamw_can_skip", lambda device: False)
    torch.testing.assert_close(trained(), expected, atol=1e-4, rtol=0)


def test_a_large_vocabularys_logits_stay_within_the_budget(monkeypatch):
    monkeypatch.setattr(hardware, "tokens_per_prediction_pass", lambda device, precision: 32768)
    config = eb.BertConfig(250_000, 8, 1, 1, 8, max_position_embeddings=128)
    encoder = eb.BertEncoder(config, eb.train_tokenizer(documents(9), max_length=128), "fp32")
    model, sizes = eb.MultiTaskModel(encoder, {"words": eb.MaskedLM()}), []
    model.head("words").register_forward_hook(lambda module, inputs, outputs: sizes.append(outputs.nbytes))
    model.evaluate("words", documents(150))
    train(model, {"words": documents(150)}, max_steps=1, batch_size=150, tokens_per_pass=300_000)
    assert sum(sizes) > 1e9 and max(sizes) < 300e6


def test_torchs_private_names_may_go():
    code = """
        import sys, types, torch, torch.optim, torch._dynamo
        for name in [name for name in dir(torch.cpu) if name.startswith("_is_")]:
            delattr(torch.cpu, name)
        torch.ops.mkldnn = torch.ops.onednn = types.SimpleNamespace()
        import extrabert as eb
        from tests.support import moods
        encoder = eb.BertEncoder.from_scratch(eb.train_tokenizer(moods(50)), 1, 256, device="cpu")
        print(len(eb.train({"mood": moods(50)}, encoder, max_steps=1, progress=False).predict("mood", moods(50))))
    """
    assert run_python(code).split() == ["50"]
