"""What `eb.train` decides from the data: the encoder, rare classes and long texts. The texts here are model-written."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import extrabert as eb
from extrabert.auto import encoder_choice
from extrabert.auto.plan import Plan
from extrabert.data import Example, Splits
from tests.support import BAD, GOOD, PLAIN, SMALL, moods

TEXTS = {
    "English": ["Where is my parcel?", "I was charged twice for the lamp.", "It broke on the first day."],
    "captions": ["A man is playing a guitar.", "Two dogs run in the snow.", "Storm closes schools in north"],
    "German": ["Wo bleibt mein Paket?", "Die Rechnung wurde zweimal abgebucht.", "Der Griff ist sofort abgebrochen."],
    "Dutch": ["Waar blijft mijn pakket?", "De rekening is twee keer afgeschreven.", "Het handvat brak meteen af."],
    "Japanese": ["荷物はどこですか。", "請求が二重になっています。", "取っ手が初日に壊れました。"],
    "Russian": ["Где моя посылка?", "Деньги списали дважды.", "Ручка сломалась в первый день."],
}


def rows(texts, count=30):
    return [Example(f"{texts[at % len(texts)]} {at}", label="ab"[at % 2]) for at in range(count)]


def words(texts):
    return [Example(text.split(), label=["B-x"] + ["O"] * text.count(" ")) for text in texts]


@pytest.mark.parametrize(
    ("examples", "encoder"),
    [
        (rows(TEXTS["English"]), encoder_choice.MPNET),
        (rows(TEXTS["captions"]), encoder_choice.MPNET),
        (rows(TEXTS["English"], 1001), encoder_choice.MINILM),
        (rows([" ".join(TEXTS["English"]) * 200]), encoder_choice.MINILM),
        *(
            (rows(TEXTS[name]), encoder_choice.MULTILINGUAL_MINILM)
            for name in ("German", "Dutch", "Japanese", "Russian")
        ),
        (rows(TEXTS["English"] * 4 + TEXTS["German"]), encoder_choice.MULTILINGUAL_MINILM),
        (words(["Ask the baker in Elby", "What did Mira say"]), encoder_choice.CASED_BERT),
        (words(TEXTS["English"]), encoder_choice.BERT),
        (words(TEXTS["German"]), encoder_choice.MULTILINGUAL_BERT),
    ],
)
def test_the_data_chooses_the_encoder(examples, encoder):
    plan = Plan.of({"x": examples}, {}, {})
    assert encoder_choice.default_encoder(plan) == encoder and f"{encoder}, because" in plan.notes[-1]


def test_real_english_sets_count_as_english(real_data):
    sets = [eb.data.stsb(real_data / "stsbenchmark").dev, eb.data.read(real_data / "snips/test.jsonl.gz")]
    assert all(encoder_choice.is_english(encoder_choice.sample(examples)) for examples in sets)


@pytest.mark.parametrize("language", TEXTS)
def test_an_encoder_that_cannot_read_the_texts_is_pointed_out(language, from_hub, caplog):
    started = []
    before_training = type("Start", (eb.Callback,), {"on_start": lambda *_: started.append(caplog.text)})()
    eb.train({"x": rows(TEXTS[language])}, from_hub(SMALL), max_steps=1, callbacks=[before_training], progress=False)
    assert ("an encoder for their language" in started[0]) == (language not in ("English", "captions"))
    multilingual = eb.BertEncoder.from_pretrained(from_hub(encoder_choice.MULTILINGUAL_MINILM))
    assert not encoder_choice.reading_problems(multilingual.tokenizer, {"x": rows(TEXTS[language])})


def rare_rows(count, seed):
    """3% are rare, and their one sign also occurs in as many other rows again."""
    rng = random.Random(seed)
    is_rare = [rng.random() < 0.03 for _ in range(count)]
    signs = ["awful" if rare or rng.random() < 0.05 else rng.choice(GOOD) for rare in is_rare]
    texts = [" ".join([*rng.choices(PLAIN, k=6), sign]) for sign in signs]
    return [Example(text, label="rare" if rare else "usual") for text, rare in zip(texts, is_rare, strict=True)]


def test_a_rare_class_gets_its_chance_and_keeps_its_probability(tiny, tmp_path):
    train, test = rare_rows(3000, 0), rare_rows(2000, 1)
    model = eb.train({"x": train}, tiny, progress=False, out=tmp_path)
    assert next(iter(model.scores["x"])) == "f1" and model.scores.overall == model.scores["x"]["f1"]

    encoder, true = eb.BertEncoder.from_pretrained(tiny), [example.label == "rare" for example in test]
    peer = LogisticRegression(class_weight="balanced", max_iter=1000).fit(
        encoder.embed(train), [e.label for e in train]
    )
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path)
    assert loaded.evaluate("x", test)["f1"] >= f1_score(true, peer.predict(encoder.embed(test)) == "rare") > 0.1
    chances = [row["rare"] for row in loaded.predict("x", test, probabilities=True)]
    assert np.mean(chances) == pytest.approx(np.mean(true), abs=0.015)
    loaded.tasks["x"] = replace(loaded.tasks["x"], familiar_texts=None)
    for (answer, confidence), chance in zip(loaded.predict("x", test, confidence=True), chances, strict=True):
        assert confidence == pytest.approx(chance if answer == "rare" else 1 - chance, abs=1e-5)

    obeyed = eb.train({"x": train}, tiny, tasks={"x": {"metric": "accuracy"}}, max_steps=1, progress=False).tasks["x"]
    assert (obeyed.favour_rare, obeyed.tuned_offsets) == (None, None)


def long_rows(count, seed):
    """The word that tells the label comes after the tiny encoder's 64 positions."""
    rng = random.Random(seed)
    texts = [(rng.choices(PLAIN, k=rng.randint(70, 150)), rng.choice([GOOD, BAD])) for _ in range(count)]
    return [Example(" ".join([*plain, *rng.choices(own, k=5)]), label=own is GOOD) for plain, own in texts]


def test_long_texts_are_read_whole_unless_max_length_cuts_them(tiny, tmp_path, caplog):
    data, test = {"x": Splits(long_rows(200, 0), long_rows(40, 1))}, long_rows(100, 2)
    whole = eb.train(data, tiny, out=tmp_path, progress=False)
    assert eb.MultiTaskModel.from_pretrained(tmp_path).evaluate("x", test)["accuracy"] > 0.9
    assert whole.report.tasks["x"].cut == 0 and "not read" not in caplog.text
    whole.predict("x", ["cat " * 9000])
    assert "longer than 8,192 tokens" in caplog.text
    for length in (64, 32):
        cut = eb.train(data, tiny, max_length=length, progress=False)
        assert cut.report.tasks["x"].cut == 240 and cut.evaluate("x", test)["accuracy"] < 0.7


@pytest.mark.parametrize("task", [eb.Regression(max_windows=3), eb.MultiLabel(["a", "b"], max_windows=3)])
def test_a_head_gets_the_mean_of_its_windows(task, make_model):
    model, parts = make_model({"x": task}, max_length=12), ["the cat naps " * 3, "a dog runs " * 3]
    options = {"probabilities": True} if isinstance(task, eb.MultiLabel) else {}
    vectors = torch.from_numpy(model.encoder.embed(parts, "first").mean(0, keepdims=True)).to(model.encoder.device)
    [expected] = model.tasks["x"].decode(model.head("x")(vectors).detach(), [], **options)
    short, long, _ = model.predict("x", ["good", "".join(parts), "cat " * 99], **options)
    assert long == pytest.approx(expected, abs=1e-5) and short == pytest.approx(
        model.predict("x", ["good"], **options)[0], abs=1e-5
    )


def test_windows_hold_every_token_once(tiny):
    tokenizer, rng = eb.BertEncoder.from_pretrained(tiny, max_length=10).tokenizer, random.Random(0)
    for text in (" ".join(rng.choices(PLAIN, k=length)) for length in range(45)):
        [windows], [located] = tokenizer.encode_windows([text], 4, read_all=True), tokenizer.locate([text])
        assert np.concatenate([window.ids[1:-1] for window in windows]).tolist() == located.ids[:32].tolist()
        assert max(map(len, windows)) <= 10 and windows[0].cut == (len(located) > 32)


def test_many_classes_get_a_list_of_confusions(tiny):
    examples = [Example(example.text, label=f"class {at % 30}") for at, example in enumerate(moods(600))]
    page = eb.train({"x": examples}, tiny, max_steps=1, progress=False).report.to_html()
    assert "The commonest confusions" in page and "Confusion matrix" not in page
