"""A replayed graph against the same encoder with its kernels launched one by one."""

import random
import threading

import pytest
import torch

import extrabert as eb
from extrabert.model import cuda_graphs, hardware
from extrabert.model.attention import FlashAttention
from tests.conftest import needs_cuda
from tests.model.test_families import random_checkpoint
from tests.support import moods, relative_error, sentence


@pytest.fixture(autouse=True)
def turned_on(monkeypatch):
    monkeypatch.setattr(eb.BertEncoder, "flash_attention", True)
    monkeypatch.setattr(eb.BertEncoder, "cuda_graphs", True)


def sequences_of(encoder, count, seed=0):
    rng = random.Random(seed)
    return encoder.tokenizer.encode([sentence(rng, 40) for _ in range(count)])


def graphs_of(encoder):
    return len(cuda_graphs._POOLS[encoder.embeddings].graphs) if encoder.embeddings in cuda_graphs._POOLS else 0


def gradient_of(encoder, vectors, **options):
    encoder.zero_grad()
    (vectors * torch.linspace(-1, 1, vectors.numel(), device="cuda").view_as(vectors).sin()).sum().backward(**options)
    return torch.cat([weight.grad.flatten() for weight in encoder.parameters() if weight.grad is not None])


def test_batches_of_any_size_take_few_shapes_and_little_padding(tiny):
    encoder, shapes = eb.BertEncoder.from_pretrained(tiny, device="cpu"), set()
    for count in range(1, 200, 3):
        sequences = sequences_of(encoder, count, count)
        batch, lengths = cuda_graphs.pack(sequences, encoder, encoder.config, hardware.CPU), list(map(len, sequences))
        pieces = batch.attention.offsets.diff().tolist()
        assert pieces[:count] == lengths and sum(pieces) == len(batch.ids) and max(pieces) <= batch.attention.longest
        assert len(batch.ids) <= max(sum(lengths) + 256, 1.5 * sum(lengths)) and len(batch.output_tokens) == count
        shapes.add((len(batch.ids), len(pieces), batch.attention.longest))
    assert len(shapes) <= 12
    assert type(cuda_graphs.pack(sequences * 9, encoder, encoder.config, hardware.CPU).attention) is FlashAttention


@needs_cuda
@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_vectors_and_gradients_follow_the_batch_and_the_weights(family, precision, tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, family)
    encoder = eb.BertEncoder.from_pretrained(tmp_path, precision=precision, dropout=0).train()
    for step, count in enumerate([3, 40, 4, 90, 41, 1]):
        results = []
        for encoder.cuda_graphs in (True, False):
            vectors = encoder.read(sequences_of(encoder, count, step))
            with torch.no_grad():
                predicted = encoder.read(sequences_of(encoder, count, step), depth=1)
            results.append((vectors.detach(), predicted, gradient_of(encoder, vectors)))
        for replayed, launched in zip(*results, strict=True):
            assert relative_error(replayed, launched) < 2e-2
        torch.optim.Adam(encoder.parameters(), 3e-3).step()
    assert 4 <= graphs_of(encoder) <= 8


@needs_cuda
def test_dropout_is_seeded_and_a_late_or_second_backward_pass_has_its_own(tiny):
    encoder = eb.BertEncoder.from_pretrained(tiny, dropout=0.3).train()
    sequences = sequences_of(encoder, 20)

    def read(seed):
        with hardware.seeded(encoder.device, seed):
            return encoder.read(sequences)

    first = read(0)
    expected = gradient_of(encoder, first, retain_graph=True)
    assert relative_error(gradient_of(encoder, first), expected) < 1e-3
    again, other = read(0), read(1)
    assert torch.equal(again, first) and relative_error(other.detach(), first.detach()) > 0.1
    assert relative_error(gradient_of(encoder, again), expected) < 1e-3
    with torch.no_grad():
        assert torch.equal(read(0), first)
    assert graphs_of(encoder) == 2


@needs_cuda
def test_a_users_hook_runs_every_time(tiny):
    encoder, calls = eb.BertEncoder.from_pretrained(tiny), []
    encoder.embed(["a cat"])
    encoder.layers[1].up.register_forward_hook(lambda *_: calls.append(1))
    encoder.embed(["a cat"]), encoder.embed(["a dog"])
    assert len(calls) == 2


@needs_cuda
def test_threads_predict_while_a_copy_trains(tiny):
    model, done, wrong = eb.train({"mood": moods(60)}, tiny, max_steps=30, progress=False), threading.Event(), []
    assert graphs_of(model.encoder) <= 4
    texts = [example.text for example in moods(90, 1)]
    expected = model.encoder.embed(texts)

    def ask(seed):
        rng = random.Random(seed)
        while not done.is_set():
            count = rng.randint(1, len(texts))
            try:
                wrong.append(abs(model.encoder.embed(texts[:count]) - expected[:count]).max() > 0.1)
            except Exception as error:
                wrong.append(error)

    threads = [threading.Thread(target=ask, args=(seed,)) for seed in range(2)]
    for thread in threads:
        thread.start()
    try:
        eb.train({"other": moods(200, 2)}, model.encoder, max_steps=30, progress=False)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert wrong and not list(filter(None, wrong))
