import random

import numpy as np
import pytest
import torch
from seqeval import metrics

import extrabert as eb
from extrabert.data import Example
from tests.support import GOOD, PLAIN, tagged, train

TAGS = ["O", "B-good", "I-good", "B-bad", "I-bad"]


@pytest.fixture(scope="module")
def tagger(tiny):
    encoder = eb.BertEncoder.from_pretrained(tiny, precision="fp32", max_length=16)
    model = eb.MultiTaskModel(encoder, {"tags": eb.Tagging(TAGS)})
    train(model, {"tags": tagged(600, longest=30)}, 4, learning_rate=4e-3)
    return model


@pytest.mark.filterwarnings("ignore:np.append converted:FutureWarning")  # In seqeval.
@pytest.mark.parametrize("prefixes", ["BI", "I", "BIES"])
@pytest.mark.parametrize("seed", range(8))
def test_scores_equal_seqevals(prefixes, seed):
    rng = random.Random(seed)
    tags = ["O", *(f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "creative-work"))]
    true = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(30)]
    predicted = [[tag if rng.random() < 0.7 else rng.choice(tags) for tag in row] for row in true]
    names = ["f1", "precision", "recall", "accuracy"]
    expected = {name: getattr(metrics, f"{name}_score")(true, predicted) for name in names}
    assert eb.Tagging(tags).score(predicted, true) == pytest.approx(expected)


def test_other_tags_score_accuracy():
    assert eb.Tagging(["NOUN", "VERB"]).score([["NOUN", "NOUN"]], [["NOUN", "VERB"]]) == {"accuracy": 0.5}


def test_words_without_tokens_still_get_tags(tagger):
    answers = tagger.predict("tags", [["good", "\u200b", "great"], ["cat", "fine"], [], ["", "a cat"]])
    assert list(map(len, answers)) == [3, 2, 0, 2]
    assert answers[0][::2] == ["B-good", "B-good"] and answers[1] == ["O", "B-good"]


def test_two_thousand_words_get_the_right_tags(tagger):
    words = random.Random(0).choices([*GOOD, *(word for word in PLAIN if word != "very")], k=2000)
    assert tagger.predict("tags", [words]) == [["B-good" if word in GOOD else "O" for word in words]]


def test_raw_text_gives_entities_with_offsets(tagger):
    text = "the  film was\tVery  AWFUL and \u200b it is " + "a cat " * 40 + "Good"
    assert tagger.predict("tags", [text]) == [
        [
            {"text": "Very  AWFUL", "label": "bad", "start": 14, "end": 25},
            {"text": "Good", "label": "good", "start": len(text) - 4, "end": len(text)},
        ]
    ]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe"])
@pytest.mark.parametrize("seed", range(5))
def test_every_word_is_trained_once_at_its_first_token(kind, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abc", k=rng.randint(1, 6))) for _ in range(rng.randint(1, 90))]
    tokenizer = eb.train_tokenizer(["ab abc ca"], kind=kind, max_length=rng.randint(5, 40))
    task = eb.Tagging(range(90))
    items = task.encode([Example(words, label=list(range(len(words))))], tokenizer, labelled=True)
    read = [
        (int(item.sequences[0].ids[at]), tag)
        for item in items
        for (at, _), tag in zip(item.sequences[0].spans, item.targets, strict=True)
    ]
    assert read == [(tokens.ids[1], at) for at, tokens in enumerate(tokenizer.encode(words))]
    assert max(item.length for item in items) <= tokenizer.max_length


def test_the_pieces_of_a_word_learn_to_continue_its_entity(tagger):
    [item] = eb.Tagging(TAGS).encode(
        [Example(["a", "good.cat"], label=["O", "B-good"])], tagger.encoder.tokenizer, labelled=True
    )
    assert [TAGS[tag] for tag in item.targets] == ["O", "B-good", "I-good", "I-good"]


def test_other_tags_mark_each_word_of_raw_text(tagger):
    task = eb.Tagging(["NOUN", "VERB"])
    encoded = task.encode([Example("cats naps.")], tagger.encoder.tokenizer, labelled=False)
    [found] = task.decode(torch.eye(2)[[0, 1, 0]], encoded)
    assert [(each["text"], each["label"]) for each in found] == [("cats", "NOUN"), ("naps", "VERB"), (".", "NOUN")]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (Example(["a", "cat"], label=["O"], id="s7"), r"example 1 \(id s7\): it has 2 words but 1 tags"),
        (Example(["a"], label=["B-cat"]), "'B-cat' is not among"),
        (Example("a cat", label=["O", "O"]), "one string"),
        (Example(["a"], label="O"), "a list with one tag"),
    ],
)
def test_bad_examples_are_named_before_training(example, message, make_model):
    with pytest.raises(eb.InputError, match=message):
        train(make_model({"tags": eb.Tagging(TAGS)}), {"tags": [*tagged(1), example]})


def test_a_word_of_several_pieces_is_one_entity_in_bioes_too(tagger):
    task, tokenizer = eb.Tagging(["O", "S-x", "B-x", "I-x", "E-x"]), tagger.encoder.tokenizer
    words = Example(["cat.dog", "a", "is.it"], label=["S-x", "B-x", "E-x"])
    [item] = task.encode([words], tokenizer, labelled=True)
    outputs = torch.eye(5)[item.targets[np.argsort([start for start, _ in item.sequences[0].spans])]]
    [found] = task.decode(outputs, task.encode([Example(words.text)], tokenizer, labelled=False))
    assert [entity["text"] for entity in found] == ["cat.dog", "a is.it"]
