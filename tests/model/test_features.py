import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import extrabert as eb
from tests.support import moods, three_data, train

TEXTS, OTHERS = [example.text for example in moods(50)], ["a cat naps", "dull"]


def test_standardising_equals_scikit_learns_and_is_saved(make_model, tmp_path):
    model = make_model()
    encoder = model.encoder.fit_standardiser(TEXTS, layer=1)
    expected = StandardScaler().fit(encoder.embed(TEXTS, layer=1)).transform(encoder.embed(OTHERS, layer=1))
    model.save_pretrained(tmp_path)
    for each in (encoder, eb.MultiTaskModel.from_pretrained(tmp_path, precision="fp32").encoder):
        vectors = each.embed(OTHERS, layer=-2, standardised=True)
        assert vectors.dtype == np.float32
        np.testing.assert_allclose(vectors, expected, atol=1e-3)


def test_statistics_of_other_vectors_are_never_applied(make_model):
    model = make_model()
    model.encoder.fit_standardiser(TEXTS)
    for other in ({"layer": 1}, {"pooling": "first"}):
        with pytest.raises(eb.InputError, match="fit_standardiser"):
            model.encoder.embed(OTHERS, standardised=True, **other)
    train(model, three_data())
    with pytest.raises(eb.InputError, match="after the encoder has trained"):
        model.encoder.embed(OTHERS, standardised=True)


def test_wrong_arguments(make_model):
    encoder = make_model().encoder
    with pytest.raises(eb.InputError, match="from 0 to 2"):
        encoder.embed(OTHERS, layer=3)
    with pytest.raises(eb.InputError, match="differ"):
        encoder.fit_standardiser(["a cat"] * 3)


def test_token_vectors_of_a_cut_text(make_model):
    [found] = make_model(max_length=5).encoder.token_vectors(["The cats naps and runs"])
    assert found.tokens == ["[CLS]", "the", "cat", "##s", "[SEP]"] and found.offsets[2:4] == [(4, 7), (7, 8)]
    assert found.layers.shape == (3, 5, 32)


@pytest.mark.parametrize("before", [0, 3, 40])
def test_spans_of_characters_survive_cutting(before, make_model):
    tokenizer = make_model(max_length=8).encoder.tokenizer
    text, start = "it " * before + "cats is a very good" + " it" * 9, 3 * before
    tokens = tokenizer.encode_spans(text, [(start + 10, start + 19), (start, start + 4)])
    assert [tokenizer.backend.decode(tokens.ids[a:b].tolist()) for a, b in tokens.spans] == ["very good", "cats"]
    with pytest.raises(eb.InputError, match="tokens apart"):
        tokenizer.encode_spans(text, [(start, start + 4), (start + 20, start + 22)])
