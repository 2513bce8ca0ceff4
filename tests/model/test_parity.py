"""Our encoder against `transformers`."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import extrabert as eb
from extrabert.model.checkpoints.weight_names import to_hub_names
from tests.support import SMALL, relative_error, sentence

BASE, MINILM, CASED = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2", "dslim/bert-base-NER"
TEXTS = ["A cat naps.", "", "Déjà vu in 東京, said Dr. O'Neil 🙂 [MASK]", "The long film goes on and on. " * 25]
PAIRS = [("A cat naps.", "A kitten sleeps in the warm sun."), ("Why?", "Because " * 30)]


def padded(tokenizer, inputs, device="cpu"):
    columns = [list(column) for column in zip(*inputs, strict=True)] if isinstance(inputs[0], tuple) else [inputs]
    return tokenizer(*columns, padding=True, truncation=True, max_length=512, return_tensors="pt").to(device)


def every_token(encoder, inputs):
    sequences = encoder.tokenizer.encode(inputs)
    return encoder(encoder.pack([replace(s, spans=tuple((i, i + 1) for i in range(len(s)))) for s in sequences]))


@pytest.mark.parametrize("name", [BASE, SMALL, MINILM])
def test_hidden_states_and_gradients(name, from_hub, device):
    folder = from_hub(name)
    ours = eb.BertEncoder.from_pretrained(folder, device=device, precision="fp32", dropout=0).train()
    theirs, tokenizer = AutoModel.from_pretrained(folder).to(device), AutoTokenizer.from_pretrained(folder)
    for inputs in (TEXTS, PAIRS):
        batch = padded(tokenizer, inputs, device)
        expected = theirs(**batch).last_hidden_state[batch.attention_mask.bool()]
        actual = every_token(ours, inputs)
        assert (actual - expected).abs().max() < 1e-4
        direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0)).to(device)
        expected.backward(direction)
        actual.backward(direction)

    gradients = to_hub_names(
        ours.config.family, {key: p.grad for key, p in ours.named_parameters() if p.grad is not None}
    )
    reference = {key: p.grad for key, p in theirs.named_parameters() if p.grad is not None}
    assert gradients.keys() == reference.keys()
    for key, expected in reference.items():
        # Softmax cancels a key's bias, so its gradient is rounding noise on both sides.
        if not key.endswith("key.bias"):
            assert relative_error(gradients[key], expected) < 1e-3, key


@pytest.mark.parametrize("pooling", ["first", "pooler", "mean"])
def test_embed(pooling, from_hub, device):
    folder = from_hub(SMALL)
    batch = padded(AutoTokenizer.from_pretrained(folder), TEXTS)
    with torch.no_grad():
        output = AutoModel.from_pretrained(folder)(**batch)
    mask = batch.attention_mask[..., None]
    expected = {
        "first": output.last_hidden_state[:, 0],
        "pooler": output.pooler_output,
        "mean": (output.last_hidden_state * mask).sum(1) / mask.sum(1),
    }[pooling]
    vectors = eb.BertEncoder.from_pretrained(folder, device=device, precision="fp32").embed(TEXTS, pooling=pooling)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


@pytest.mark.parametrize("name", [BASE, SMALL, MINILM, CASED])
def test_token_ids_before_and_after_saving(name, from_hub, tmp_path):
    folder = from_hub(name)
    encoder = eb.BertEncoder.from_pretrained(folder, device="cpu")
    encoder.save_pretrained(tmp_path)
    expected = AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids
    assert len(expected[-1]) > 128
    for tokenizer in (encoder.tokenizer, eb.BertEncoder.from_pretrained(tmp_path, device="cpu").tokenizer):
        assert [tokens.ids.tolist() for tokens in tokenizer.encode(TEXTS)] == expected
    assert AutoTokenizer.from_pretrained(tmp_path)(TEXTS).input_ids == expected


@pytest.mark.parametrize("max_length", [5, 12, 13])
def test_cutting(max_length, tiny):
    rng = random.Random(max_length)
    ours, theirs = eb.BertEncoder.from_pretrained(tiny, max_length=max_length), AutoTokenizer.from_pretrained(tiny)
    for _ in range(200):
        texts = [sentence(rng, 14) for _ in range(rng.randint(1, 2))]
        expected = theirs(*texts, truncation=True, max_length=max_length)
        [tokens] = ours.tokenizer.encode([tuple(texts) if len(texts) == 2 else texts[0]])
        assert tokens.ids.tolist() == expected.input_ids
        assert tokens.second_start == expected.token_type_ids.count(0)
        assert tokens.cut == (len(theirs(*texts).input_ids) > max_length)


def test_a_saved_model_opens_in_transformers(from_hub, tmp_path):
    encoder = eb.BertEncoder.from_pretrained(from_hub(SMALL), precision="fp32")
    model = eb.MultiTaskModel(encoder, {"stars": eb.Regression(1, 5)})
    examples = [eb.data.Example(text, label=stars) for stars, text in enumerate(TEXTS, 1)]
    eb.MultiTaskTrainer(model, progress=False).fit({"stars": examples})
    model.save_pretrained(tmp_path)
    theirs, loading = AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    with torch.no_grad():
        expected = theirs(**padded(AutoTokenizer.from_pretrained(tmp_path), PAIRS)).pooler_output
    np.testing.assert_allclose(encoder.embed(PAIRS, pooling="pooler"), expected, atol=1e-4)
