"""Masked LM, next sentence prediction, new vocabularies and new encoders."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import extrabert as eb
from extrabert.auto.plan import Plan
from extrabert.data import Example, Splits
from extrabert.training.task_data import TaskData
from tests.support import SMALL, documents, drawing, rows_of, same_weights, snapshot, train


def test_masks_follow_berts_rule_and_are_fresh_each_time(from_hub):
    tokenizer = eb.BertEncoder.from_pretrained(from_hub(SMALL)).tokenizer
    draw = drawing(eb.MaskedLM(), [Example("the cat naps in a warm sun " * 3)], tokenizer)
    original, drawn = tokenizer.encode(["the cat naps in a warm sun " * 3])[0].ids, draw(3000)
    shown, true = [], []
    for item in drawn:
        [tokens] = item.sequences
        chosen = [start for start, _ in tokens.spans]
        assert item.targets.tolist() == original[chosen].tolist() and item.count == len(chosen)
        assert np.array_equal(np.delete(tokens.ids, chosen), np.delete(original, chosen))
        assert min(chosen) > 0 and max(chosen) < len(original) - 1
        shown += tokens.ids[chosen].tolist()
        true += item.targets.tolist()
    assert len(true) / (3000 * (len(original) - 2)) == pytest.approx(0.15, abs=0.003)
    assert np.mean(np.equal(shown, 103)) == pytest.approx(0.8, abs=0.015)
    assert np.mean(np.equal(shown, true)) == pytest.approx(0.1, abs=0.015)
    assert len({item.sequences[0].spans for item in drawn}) > 1000


def test_a_long_document_loses_no_token(make_model):
    tokenizer, text = make_model().encoder.tokenizer, "the cat naps and a dog runs " * 50
    data = TaskData("lm", eb.MaskedLM(length=20), eb.data.Splits([Example(text), Example("")]), tokenizer)
    passages = [item.sequences[0].ids for item in data.encoded_train]
    assert max(map(len, passages)) <= 20
    assert np.concatenate([ids[1:-1] for ids in passages]).tolist() == tokenizer.locate([text])[0].ids.tolist()


def test_the_output_is_tied_to_the_embeddings_and_saved_once(make_model):
    model = make_model({"lm": eb.MaskedLM()})
    table = model.encoder.embeddings.words.weight
    assert all(tensor.shape != table.shape for tensor in model.heads.state_dict().values())
    encoded = model.tasks["lm"].encode([Example("a [MASK]")], model.encoder.tokenizer, labelled=False)
    outputs = model(rows_of({"lm": encoded}))["lm"]
    assert outputs.shape == (1, len(table))
    outputs[0, 9].backward()
    assert table.grad[9].norm() > 0 and table.grad[10].norm() == 0


def test_masks_far_into_a_long_text_are_filled(from_hub):
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(from_hub(SMALL), max_length=32), {"lm": eb.MaskedLM()})
    text = "He lives in the united [MASK] of america. " + "Nothing more is known. " * 99 + "It is one [MASK] the best."
    assert model.predict("lm", [text]) == [["states", "of"]]


@pytest.mark.parametrize("count", [1, 7])
def test_next_sentence_pairs(count):
    texts = [" ".join(f"Document {d} says {s}." for s in range(9)) for d in range(count)]
    pairs = eb.NextSentence().expand(list(map(Example, texts)), None)
    assert len(pairs) == 8 * count and sum(pair.label == "next" for pair in pairs) == 4 * count
    for pair in pairs:
        assert any(" ".join(pair.texts) in text for text in texts) == (pair.label == "next")
        assert (pair.text[:10] == pair.text_pair[:10]) == (pair.label == "next" or count == 1)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("the cat naps . the dog runs .", "the cat naps ."),
        ("the cat naps\nthe dog runs", "the cat naps"),
        ("Ann naps.\nthe dog runs.", "Ann naps."),
        ("Ann naps, e.g. at\nnoon. The dog runs.", "Ann naps, e.g. at\nnoon."),
    ],
)
def test_where_a_sentence_ends(text, first):
    assert [pair.text for pair in eb.NextSentence().expand([Example(text)], None)] == [first]


def test_next_sentence_needs_documents(make_model):
    with pytest.raises(eb.InputError, match="'n': no text has two sentences"):
        train(make_model({"n": eb.NextSentence()}), {"n": [Example("One."), Example("Two.")]})


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
def test_a_new_encoder_learns_a_new_vocabulary_and_opens_in_transformers(kind, tmp_path):
    corpus = documents(200)
    first, second = (eb.train_tokenizer(corpus, 400, kind, max_length=64) for _ in range(2))
    assert first.backend.to_str() == second.backend.to_str() and first.vocab_size <= 400
    assert first.show("Lovely cat")[0] in (["[CLS]", "lovely", "cat", "[SEP]"], ["[CLS]", "Ġlovely", "Ġcat", "[SEP]"])
    assert ("[UNK]" in first.show("東京")[0]) == (kind == "wordpiece")

    encoder, twin = (eb.BertEncoder.from_scratch(first, 1, 32, precision="fp32") for _ in range(2))
    assert same_weights(snapshot(encoder), snapshot(twin))
    data = {"lm": Splits(corpus, documents(40, 1))}
    model = eb.train(data, encoder, tasks={"lm": "masked_lm"}, max_steps=300, learning_rate=5e-3, out=tmp_path)
    assert model.scores["lm"]["accuracy"] > 2 * model.report.tasks["lm"].baseline["accuracy"]
    with torch.no_grad():
        batch = AutoTokenizer.from_pretrained(tmp_path)("A lovely cat.", "It naps", return_tensors="pt")
        expected = AutoModel.from_pretrained(tmp_path)(**batch).last_hidden_state.mean(1)
    loaded = eb.BertEncoder.from_pretrained(tmp_path, precision="fp32")
    np.testing.assert_allclose(loaded.embed([("A lovely cat.", "It naps")]), expected, atol=1e-4)


def test_the_default_epochs_count_passages_and_not_documents(make_model):
    long = [Example(example.text * 200) for example in documents(20)]
    plan = Plan.of({"lm": long}, {"lm": "masked_lm"}, {}).with_dev_sets(make_model().encoder.learnt_rows, {}, 0)
    assert plan.choose_epochs(16, plan.count_rows(make_model().encoder.tokenizer)) == 3
