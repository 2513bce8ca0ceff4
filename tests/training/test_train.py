import random
import signal
from collections import Counter
from html.parser import HTMLParser

import pytest

import extrabert as eb
from extrabert.auto.holdout import hold_out
from extrabert.data import Example, Splits
from extrabert.training.task_data import fitted
from tests.support import moods, rated_pairs, same_weights, snapshot, three_data, train, unseen
from tests.training.test_resume import interrupt

HOSTILE = '</td></svg><script>alert(1)</script><img src=x onerror="alert(1)"> [x](http://a.example) | `y`'


def held_out(data, seed=0):
    splits = {name: part if isinstance(part, Splits) else Splits(part) for name, part in data.items()}
    kinds = {name: eb.Classification(sorted({e.label for e in part.train})) for name, part in splits.items()}
    return hold_out(splits, {name: fitted(name, kinds[name], splits[name].train) for name in data}, seed)


@pytest.mark.parametrize("seed", range(10))
def test_held_out_texts_are_in_no_tasks_training_data(seed):
    rng = random.Random(seed)

    def text():
        return rng.choice(["text {}", "Text  {}"]).format(rng.randrange(2500))

    data = {
        "single": [Example(text(), label=rng.choice("aab"), id=n) for n in range(400)],
        "pair": [Example(text(), text(), rng.choice("xy"), n) for n in range(300)],
        "own": Splits([Example(text(), label=n % 2, id=n) for n in range(200)], [Example("given", label=0)]),
    }
    splits = held_out(data, seed)
    trained = {" ".join(t.lower().split()) for part in splits.values() for e in part.train for t in e.texts}
    for name in ("single", "pair"):
        train_part, dev = splits[name].train, splits[name].dev
        assert not trained & {" ".join(t.lower().split()) for example in dev for t in example.texts}
        assert sorted([*train_part, *dev], key=lambda example: example.id) == data[name]
        assert 0.08 <= len(dev) / len(data[name]) <= 0.12
    assert splits["own"] == data["own"]
    assert splits == held_out(data, seed) != held_out(data, seed + 1)


def test_the_dev_set_is_stratified_and_leaves_every_class_in_training():
    labels = ["big"] * 300 + ["small"] * 50 + ["rare"] * 4 + ["lone"]
    data = {
        "x": [Example(str(n), label=label) for n, label in enumerate(labels)],
        "same texts": [Example(str(n), label=n % 2) for n in range(len(labels))],
    }
    assert Counter(example.label for example in held_out(data)["x"].dev) == {"big": 30, "small": 5, "rare": 1}


def test_train_decides_tells_and_saves(tiny, tmp_path, capsys):
    data = {"mood": moods(200), "stars": rated_pairs(200, unit=1.25)}
    model = eb.train(data, encoder=tiny, out=tmp_path, learning_rate=3e-3, head_learning_rate=3e-3)
    told = capsys.readouterr()
    assert told.out == ""
    assert "mood: classification into 2 labels: 'bad', 'good'" in told.err
    assert "stars: regression from 0 to 2.5" in told.err and "held out" in told.err
    assert model.scores["mood"]["accuracy"] > 0.9 and model.report.tasks["mood"].baseline["accuracy"] == 0.5
    assert model.report.tasks["mood"].dev_in_training == 0
    assert eb.MultiTaskModel.from_pretrained(tmp_path).scores == model.scores
    assert sum(path.stat().st_size for path in (tmp_path / "checkpoint").iterdir()) < 5000


def test_the_user_overrules_a_guess(tiny):
    tasks = {"joint": "regression", "apart": {"head": eb.heads.Siamese()}, "mood": eb.Classification(["good", "bad"])}
    model = eb.train(three_data(), tiny, 1, tasks=tasks, progress=False)
    assert isinstance(model.tasks["joint"], eb.Regression) and model.tasks["apart"].head.siamese
    assert model.tasks["mood"].labels == ("good", "bad")


def test_nothing_is_overwritten_unasked_and_resuming_is_exact(tiny, tmp_path):
    def run(out, **options):
        return eb.train(
            three_data(), tiny, 3, out=tmp_path / out, batch_size=8, device="cpu", progress=False, **options
        )

    expected = snapshot(run("a"))
    with pytest.raises(eb.InputError, match="overwrite=True"):
        run("a")
    with pytest.raises(SystemExit):
        run("a", overwrite=True, seed=1, callbacks=interrupt(3, signal.SIGTERM))
    assert same_weights(expected, snapshot(eb.MultiTaskModel.from_pretrained(tmp_path / "a", device="cpu")))

    with pytest.raises(KeyboardInterrupt):
        run("b", callbacks=interrupt(7))
    with pytest.raises(eb.InputError, match="unfinished run"):
        run("b")
    for _ in ("carrying on", "after the end"):
        assert same_weights(expected, snapshot(run("b", resume=True)))
    with pytest.raises(eb.InputError, match="seed was 0"):
        run("b", resume=True, seed=2)


def test_an_unwritable_folder_is_found_before_anything_loads(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(eb.InputError, match="Cannot write"):
        eb.train({"mood": moods(8)}, "no/encoder/at/all", out=tmp_path / "file" / "model")


def test_a_new_task_leaves_the_old_ones_as_they_were(tiny, tmp_path):
    old = eb.train({"mood": moods(40)}, tiny, 2, out=tmp_path, progress=False)
    new = eb.train({"stars": rated_pairs(40)}, eb.MultiTaskModel.from_pretrained(tmp_path), 2, progress=False)
    assert new.predict("mood", moods(9), probabilities=True) == old.predict("mood", moods(9), probabilities=True)
    assert new.scores["mood"] == old.scores["mood"] and "stars" in new.scores.tasks
    assert not new.encoder.frozen


def test_dev_examples_that_some_task_trains_on_are_counted_and_not_scored(make_model):
    mood = Splits([Example("seen", label="bad")], [Example(t, label="bad") for t in ("SEEN ", "left", "new")])
    joint = Splits([Example("left", "right", 1)], [Example("right", "left", 1), Example("left", "new", 0)])
    tasks = train(make_model(), {"mood": mood, "joint": joint}).tasks
    assert (tasks["mood"].dev_in_training, tasks["joint"].dev_in_training) == (2, 1)
    assert tasks["mood"].dev_examples == tasks["joint"].dev_examples == 1


def test_the_courses_sts_overlap(make_model, real_data):
    model = make_model({"x": eb.Regression(0, 5)})
    sts = eb.data.stsb(real_data / "cs224n")
    assert train(model, {"x": sts}, max_steps=1).tasks["x"].dev_in_training == 18


def test_classes_that_were_not_learnt_are_named(tiny):
    odd = [Example(f"the cat {'naps ' * n}good", label="rare") for n in range(7)]
    few = [Example(text, label="few") for text in ("dog good", "dog great")]
    data = Splits([*moods(300), *odd[:2], few[0], Example("dog", label="lone")], [*moods(40, 1), *odd[2:], few[1]])
    plain = {"mood": {"favour_rare": False}}
    said = str(
        eb.train({"mood": data}, tiny, 4, tasks=plain, learning_rate=3e-3, keep_best=None, progress=False).report
    )
    assert "Not learnt: 'rare'." in said and "Too few dev examples to judge: 'few', 'lone'." in said


def test_the_page_is_whole_and_users_text_stays_text(make_model, tmp_path):
    class Page(HTMLParser):
        tags, attributes, text = set(), set(), []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.attributes.update(name for name, _ in attributes)

        def handle_data(self, data):
            self.text.append(data)

    model = make_model({HOSTILE: eb.Classification([HOSTILE, "b"]), "stars": eb.Regression()})
    both = [Example(HOSTILE, label=label) for label in (HOSTILE, "b")] * 8
    data = {HOSTILE: Splits(both, unseen(both)), "stars": Splits(rated_pairs(16), [Example(HOSTILE, "b", 1)])}
    train(model, data, 2, eb.PCGrad()).save_html(tmp_path / "report.html")
    page = Page()
    page.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "img", "link", "a"} and not page.attributes & {"src", "href", "onerror"}
    assert HOSTILE in page.text
    for heading in (
        "Baseline",
        "Learning curves",
        "Confusion matrix",
        "The most confident errors",
        "Gradient conflicts",
    ):
        assert heading in page.text
    assert "Predicted against true values" in page.text


def test_a_refused_overwrite_keeps_the_checkpoint(tiny, tmp_path):
    def run(**options):
        return eb.train(three_data(), tiny, 3, out=tmp_path, batch_size=8, progress=False, **options)

    with pytest.raises(KeyboardInterrupt):
        run(callbacks=interrupt(3))
    before = (tmp_path / "checkpoint/checkpoint.safetensors").read_bytes()
    with pytest.raises(eb.InputError, match="typo"):
        run(overwrite=True, strategy=eb.PCGrad(main="typo"))
    assert (tmp_path / "checkpoint/checkpoint.safetensors").read_bytes() == before


def test_a_stopped_call_resumes_on_the_same_encoder(tiny, tmp_path):
    class Stop(eb.Callback):
        def on_step(self, step, progress):
            signal.raise_signal(signal.SIGINT)

    rows = [Example(f"{e.text} {at}", label=e.label) for at, e in enumerate(moods(220))]
    data, encoder = {"large": rows[:200], "small": rows[200:]}, eb.BertEncoder.from_pretrained(tiny)
    options = {"max_steps": 3, "progress": False, "out": tmp_path, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        eb.train(data, encoder, callbacks=[Stop()], **options)
    assert eb.train(data, encoder, **options).report.steps == 3


@pytest.mark.parametrize("kind", [eb.MultiLabel, eb.Tagging])
@pytest.mark.parametrize("seed", range(5))
def test_every_label_of_a_list_stays_in_training(kind, seed):
    rare = [f"rare{number}" for number in range(40)]
    rows = [Example([f"word{n}", "b"], label=[rare[n] if n < 40 else "usual", "last"]) for n in range(200)]
    split = hold_out({"x": Splits(rows)}, {"x": kind([*rare, "usual", "last"])}, seed)["x"]
    assert {label for example in split.train for label in example.label} >= set(rare) and len(split.dev) == 20


def test_a_stopped_call_resumes_on_the_same_model(tiny, tmp_path):
    def start():
        return eb.train({"mood": moods(100)}, tiny, max_steps=1, progress=False)

    def run(model, out, **options):
        data, tasks = {"mood": moods(100), "stars": rated_pairs(100)}, {"stars": eb.Regression(0, 5)}
        return eb.train(data, model, tasks=tasks, max_steps=6, out=tmp_path / out, progress=False, **options)

    expected, model = run(start(), "whole"), start()
    with pytest.raises(KeyboardInterrupt):
        run(model, "stopped", callbacks=interrupt(3))
    run(model, "stopped", resume=True)
    assert model.provenance == expected.provenance and model.scores["stars"] == pytest.approx(expected.scores["stars"])


def test_an_old_task_takes_new_arguments_but_keeps_its_head(tiny):
    options = {"max_steps": 1, "progress": False}
    model = eb.train({"stars": rated_pairs(40)}, tiny, tasks={"stars": "regression"}, **options)
    before, more = model.tasks["stars"], {"stars": [*rated_pairs(40), Example("a", "b", 9.5)]}
    for choice, message in [
        ({}, "widen"),
        ({"high": "10"}, "wrong type"),
        ("classification", "already"),
        ({"head": eb.heads.MLP()}, "already"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            eb.train(more, model, tasks={"stars": choice}, **options)
    with pytest.raises(eb.InputError, match="main task"):
        eb.train(more, model, tasks={"stars": {"high": 10}}, strategy=eb.PCGrad(main="typo"), **options)
    assert model.tasks["stars"] == before
    eb.train(more, model, tasks={"stars": {"high": 10}}, **options)
    assert (model.tasks["stars"].high, model.tasks["stars"].center) == (10, before.center)
    eb.train(more, model, tasks={"stars": eb.Regression(0, None)}, **options)
    assert (model.tasks["stars"].high, model.tasks["stars"].center) == (None, before.center)


def test_a_refused_call_leaves_the_model_as_it_was(make_model):
    model = make_model()
    before, tasks = snapshot(model), dict(model.tasks)
    with pytest.raises(eb.InputError, match="main task"):
        eb.train({"new": moods(30), "newer": moods(20)}, model, 1, strategy=eb.PCGrad(main="old"), progress=False)
    assert model.tasks == tasks and model.untrained == set(tasks) and len(model.heads) == len(tasks)
    assert same_weights(snapshot(model), before)


def test_thousands_of_classes_get_no_more_dev_rows_than_a_few():
    rows = [Example(str(number), label=number % 5000) for number in range(15_000)]
    assert len(held_out({"x": rows})["x"].dev) == 2000
