"""Every family of encoders, and every kind of fine-tuned checkpoint, against `transformers`."""

import copy
import json
import random

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModel, AutoTokenizer, pipeline

import extrabert as eb
from extrabert.model.checkpoints.weight_names import to_hub_names
from extrabert.model.families import FAMILIES
from tests.model.test_parity import PAIRS, TEXTS, every_token, padded
from tests.support import PLAIN, moods, relative_error, rows_of, sentence, train

REAL = [
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/all-mpnet-base-v2",
]
SHORT = ["the cat naps", "", "a very good film and a dull dog"]
LONG = [" ".join(random.Random(length).choices(PLAIN, k=length)) for length in (150, 70, 9, 140)]
NEWS = [
    "Angela Merkel met the board of Siemens in New York on Friday.",
    "My name is Wolfgang and I live in Berlin, far from the Nanga Parbat.",
    "Nothing happened, and it was not good.",
]


def random_checkpoint(folder, tiny, family, kind="AutoModel", **more):
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    shape |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 48}
    if family == "modernbert":
        shape |= {"local_attention": 8, "cls_token_id": 2, "sep_token_id": 3, "bos_token_id": 2, "eos_token_id": 3}
    shape |= {"embedding_size": 16} if family in ("electra", "albert") else {}
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    if family == "mpnet":
        # `transformers` takes its token 1 for padding, whatever the config says.
        tokenizer = transformers.BertTokenizer(vocab=tokenizer.get_vocab() | {"[PAD]": 1, "[UNK]": 0})
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        max_position_embeddings=200,
        pad_token_id=tokenizer.pad_token_id,
        **shape | more,
    )
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    model.save_pretrained(folder)
    if family in ("distilbert", "modernbert", "mpnet"):
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize(
    ("family", "more"),
    [
        *((family, {}) for family in FAMILIES),
        ("electra", {"embedding_size": 32}),
        ("modernbert", {"num_hidden_layers": 4, "position_embedding_type": "sans_pos"}),
        ("modernbert", {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "local_rope_theta": 50.0}),
    ],
)
def test_states_gradients_and_saving(family, more, tiny, tmp_path, device):
    theirs, tokenizer = random_checkpoint(tmp_path / "first", tiny, family, **more)
    ours = eb.BertEncoder.from_pretrained(tmp_path / "first", device=device, precision="fp32", dropout=0).train()
    ours.save_pretrained(tmp_path / "second")
    again, loading = AutoModel.from_pretrained(tmp_path / "second", output_loading_info=True)
    assert type(again) is type(theirs) and not loading["missing_keys"] and not loading["unexpected_keys"]
    assert eb.BertEncoder.from_pretrained(tmp_path / "second").config == ours.config

    for inputs in (SHORT, LONG, list(zip(SHORT, LONG, strict=False))):
        batch = padded(tokenizer, inputs)
        expected = theirs(**batch).last_hidden_state[batch.attention_mask.bool()]
        actual = every_token(ours, inputs).cpu()
        assert (actual - expected).abs().max() < 1e-4
        assert torch.equal(again(**batch).last_hidden_state[batch.attention_mask.bool()], expected)
        direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
        expected.backward(direction)
        actual.backward(direction)
    gradients = to_hub_names(ours.config.family, {k: p.grad for k, p in ours.named_parameters() if p.grad is not None})
    for key, parameter in theirs.named_parameters():
        if parameter.grad is not None and not key.endswith(("key.bias", "k_lin.bias", "attn.k.bias")):
            assert relative_error(gradients[key].cpu(), parameter.grad) < 1e-3, key


def states_and_gradients(encoder):
    states = every_token(encoder.train(), [*SHORT, *LONG]).cpu()
    states.backward(torch.randn(states.shape, generator=torch.Generator().manual_seed(0)))
    return states.detach(), torch.cat([p.grad.flatten() for p in encoder.parameters() if p.grad is not None]).cpu()


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore:The .grad attribute:UserWarning")
def test_compiled_layers_agree_and_a_copy_has_its_own_weights(family, tiny, tmp_path, device):
    random_checkpoint(tmp_path, tiny, family)
    plain = eb.BertEncoder.from_pretrained(tmp_path, device=device, precision="fp32", dropout=0)
    original = copy.deepcopy(plain)
    # This backend traces as the default one does, but needs no C++ compiler.
    original.compile(backend="aot_eager" if device == "cpu" else "inductor")
    compiled = copy.deepcopy(original)
    torch.nn.init.zeros_(original.layers[0].up.weight)
    for actual, expected in zip(states_and_gradients(compiled), states_and_gradients(plain), strict=True):
        assert relative_error(actual, expected) < 1e-4


def test_bf16_is_close_to_fp32_in_states_and_gradients(from_hub, device):
    folder = from_hub("sentence-transformers/all-MiniLM-L6-v2")
    if (narrow := eb.BertEncoder.from_pretrained(folder, device=device, dropout=0)).precision != "bf16":
        pytest.skip("needs hardware with bf16")
    exact = eb.BertEncoder.from_pretrained(folder, device=device, precision="fp32", dropout=0)
    for actual, expected in zip(states_and_gradients(narrow), states_and_gradients(exact), strict=True):
        assert relative_error(actual, expected) < 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_every_layers_vectors(family, tiny, tmp_path, device):
    theirs, tokenizer = random_checkpoint(tmp_path, tiny, family)
    ours = eb.BertEncoder.from_pretrained(tmp_path, device=device, precision="fp32")
    texts = [*SHORT, "The CATS nap.", *LONG]
    for text, found in zip(texts, ours.token_vectors(texts), strict=True):
        batch = tokenizer(text, return_tensors="pt", return_offsets_mapping=True)
        assert found.offsets == list(map(tuple, batch.pop("offset_mapping")[0].tolist()))
        assert found.tokens == batch.tokens()
        with torch.no_grad():
            expected = torch.cat(theirs(**batch, output_hidden_states=True).hidden_states)
        np.testing.assert_allclose(found.layers, expected, atol=1e-4)
        for layer in (0, 2, 3, -1, -3):
            np.testing.assert_allclose(ours.embed([text], layer=layer)[0], expected[layer].mean(0), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_with_dropout_and_recomputation(family, tiny, tmp_path, device):
    random_checkpoint(tmp_path, tiny, family)
    weights = []
    for recompute in (False, True):
        encoder = eb.BertEncoder.from_pretrained(tmp_path, device=device, precision="fp32", dropout=0.1)
        model = eb.MultiTaskModel(encoder, {"mood": eb.Classification(["bad", "good"])})
        examples = [*moods(12), *(eb.data.Example(text, label="bad") for text in LONG)]
        assert not train(model, {"mood": examples}, batch_size=8, activation_checkpointing=recompute).skipped_steps
        weights.append(encoder.layers[0].up.weight.detach())
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("kind", "more", "task"),
    [
        ("SequenceClassification", {"id2label": {0: "no", 1: "maybe", 2: "yes"}}, eb.Classification),
        ("SequenceClassification", {"num_labels": 1, "classifier_pooling": "mean"}, eb.Regression),
        ("SequenceClassification", {"num_labels": 3, "problem_type": "multi_label_classification"}, eb.MultiLabel),
        ("TokenClassification", {"id2label": {0: "O", 1: "B-x", 2: "I-x"}}, eb.Tagging),
        ("QuestionAnswering", {}, eb.QuestionAnswering),
    ],
)
def test_a_fine_tuned_checkpoint_gives_its_own_outputs(family, kind, more, task, tiny, tmp_path):
    more = {key: value for key, value in more.items() if key != "classifier_pooling" or family == "modernbert"}
    theirs, tokenizer = random_checkpoint(tmp_path / "theirs", tiny, family, f"AutoModelFor{kind}", **more)
    example = eb.data.Example("the cat naps", "a very good dog" if task is eb.QuestionAnswering else None)
    with torch.no_grad():
        output = theirs(**tokenizer(*example.texts, return_tensors="pt"))
    if task is eb.QuestionAnswering:
        expected = torch.stack([output.start_logits[0], output.end_logits[0]], 1)[[0, 5, 6, 7, 8]]
    else:
        expected = output.logits[0, 1:-1] if task is eb.Tagging else output.logits

    loaded = eb.MultiTaskModel.from_pretrained(tmp_path / "theirs", device="cpu", precision="fp32", task="it")
    loaded.add_task("more", eb.Regression())
    loaded.save_pretrained(tmp_path / "ours")
    for model in (loaded, eb.MultiTaskModel.from_pretrained(tmp_path / "ours", device="cpu", precision="fp32")):
        assert type(model.tasks["it"]) is task
        if "id2label" in more:
            assert model.tasks["it"].labels == tuple(more["id2label"].values())
        encoded = model.tasks["it"].encode([example], model.encoder.tokenizer, labelled=False)
        torch.testing.assert_close(model(rows_of({"it": encoded}))["it"], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_masked_lm_takes_the_checkpoints_head(family, tiny, tmp_path):
    theirs, tokenizer = random_checkpoint(tmp_path, tiny, family, "AutoModelForMaskedLM")
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, precision="fp32"), {"lm": eb.MaskedLM()})
    with torch.no_grad():
        chances, ids = theirs(**tokenizer("the [MASK] naps", return_tensors="pt")).logits[0, 2].softmax(0).topk(3)
    expected = dict(zip(tokenizer.convert_ids_to_tokens(ids.tolist()), chances.tolist(), strict=True))
    assert model.predict("lm", ["the [MASK] naps", "no mask"], top=3) == [[pytest.approx(expected, abs=1e-4)], []]


def test_next_sentence_takes_the_checkpoints_head(tiny, tmp_path):
    theirs, tokenizer = random_checkpoint(tmp_path, tiny, "bert", "AutoModelForPreTraining")
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tmp_path, precision="fp32"), {"n": eb.NextSentence()})
    with torch.no_grad():
        follows = theirs(**tokenizer("a cat", "it naps", return_tensors="pt")).seq_relationship_logits.softmax(1)[0, 0]
    assert model.predict("n", [("a cat", "it naps")], probabilities=True)[0]["next"] == pytest.approx(
        float(follows), abs=1e-4
    )


def test_roberta_fills_all_its_positions_and_no_more(tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, "roberta")
    encoder = eb.BertEncoder.from_pretrained(tmp_path)
    assert encoder.tokenizer.max_length == 199
    assert np.isfinite(encoder.embed([sentence(random.Random(0)) * 300])).all()


def test_another_architecture_is_refused_with_the_list(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(eb.InputError, match=r"'gpt2'.*'bert', 'camembert', 'distilbert', 'electra', 'modernbert'"):
        eb.BertEncoder.from_pretrained(tmp_path)


@pytest.mark.parametrize("name", REAL)
def test_real_hidden_states_and_masks(name, real_checkpoint, tmp_path):
    folder = real_checkpoint(name)
    ours, tokenizer = eb.BertEncoder.from_pretrained(folder, precision="fp32"), AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    for inputs in ([text.replace("[MASK]", "") for text in TEXTS], PAIRS):
        batch = padded(tokenizer, inputs)
        with torch.no_grad():
            expected = theirs.base_model(**batch).last_hidden_state[batch.attention_mask.bool()]
            assert (every_token(ours, inputs).cpu() - expected).abs().max() < 1e-3

    text = f"The capital of France is {tokenizer.mask_token}."
    best = pipeline("fill-mask", theirs, tokenizer=tokenizer, device="cpu")(text)[0]
    [[found]] = eb.MultiTaskModel(ours, {"lm": eb.MaskedLM()}).predict(
        "lm", ["The capital of France is [MASK]."], top=1
    )
    assert found == pytest.approx({best["token_str"].strip(): best["score"]}, abs=1e-3)
    ours.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path)(TEXTS).input_ids == tokenizer(TEXTS).input_ids


def test_real_roberta_without_tokenizer_json(real_checkpoint, tmp_path):
    folder = real_checkpoint("FacebookAI/roberta-base")
    for name in ("config.json", "model.safetensors", "vocab.json", "merges.txt"):
        (tmp_path / name).symlink_to(folder / name)
    inputs = [*TEXTS, "A <mask> b", *PAIRS]
    found, expected = (eb.BertEncoder.from_pretrained(path).tokenizer.encode(inputs) for path in (tmp_path, folder))
    assert [tokens.ids.tolist() for tokens in found] == [tokens.ids.tolist() for tokens in expected]


def test_a_real_tagger(from_hub):
    folder = from_hub("dslim/bert-base-NER")
    expected = [
        [
            {"text": text[e["start"] : e["end"]], "label": e["entity_group"], "start": e["start"], "end": e["end"]}
            for e in found
        ]
        for text, found in zip(NEWS, pipeline("ner", str(folder), aggregation_strategy="first")(NEWS), strict=True)
    ]
    assert sum(map(len, expected)) == 6
    assert eb.MultiTaskModel.from_pretrained(folder, precision="fp32").predict("tagging", NEWS) == expected


def test_a_real_tagger_on_real_words(real_checkpoint, real_data):
    folder = real_checkpoint("dslim/bert-base-NER")
    examples = eb.data.read(real_data / "wnut17/emerging.dev.conll")[:200]
    answers = eb.MultiTaskModel.from_pretrained(folder, precision="fp32").predict("tagging", examples)
    theirs = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    batch = AutoTokenizer.from_pretrained(folder)(
        [example.words for example in examples], is_split_into_words=True, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        best = theirs(**batch).logits.argmax(2).tolist()
    for row, tags in enumerate(answers):
        for word, tag in enumerate(tags):
            if tokens := batch.word_to_tokens(row, word):
                assert tag == theirs.config.id2label[best[row][tokens.start]]


def test_a_real_classifier(real_checkpoint, real_data):
    folder = real_checkpoint("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    texts = [example.text for example in eb.data.glue("sst2", real_data / "glue").dev[:200]]
    expected = pipeline("text-classification", str(folder))(texts, batch_size=20)
    answers = eb.MultiTaskModel.from_pretrained(folder, precision="fp32").predict(
        "classification", texts, confidence=True
    )
    assert answers == [(each["label"], pytest.approx(each["score"], abs=1e-4)) for each in expected]


def test_an_older_roberta_with_a_prefix_space(tiny, tmp_path):
    random_checkpoint(tmp_path / "first", tiny, "roberta")
    (tmp_path / "first/tokenizer.json").unlink()
    (tmp_path / "first/vocab.txt").unlink(missing_ok=True)
    words = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "\u0120", "I", "a", "\u0120I", "\u0120a"]
    files = {
        "vocab.json": json.dumps({word: at for at, word in enumerate(words)}),
        "merges.txt": "#version: 0.2\n\u0120 I\n\u0120 a\n",
        "tokenizer_config.json": json.dumps({"add_prefix_space": True}),
        "special_tokens_map.json": json.dumps({"mask_token": {"content": "<mask>", "lstrip": True}}),
    }
    for name, text in files.items():
        (tmp_path / "first" / name).write_text(text, encoding="utf-8")
    ours = eb.BertEncoder.from_pretrained(tmp_path / "first")
    ours.save_pretrained(tmp_path / "second")
    theirs = AutoTokenizer.from_pretrained(tmp_path / "second")("I a", return_offsets_mapping=True)
    assert ours.tokenizer.show("I a")[1] == theirs.offset_mapping == [(0, 0), (0, 1), (2, 3), (0, 0)]


def test_a_checkpoint_with_only_sentencepiece_is_told_what_to_do(tiny, tmp_path):
    random_checkpoint(tmp_path, tiny, "xlm-roberta")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()
    with pytest.raises(eb.InputError, match=r"needs XLMRobertaTokenizer.*tokenizer\.json"):
        eb.BertEncoder.from_pretrained(tmp_path)
