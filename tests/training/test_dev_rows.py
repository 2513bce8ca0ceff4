"""No row that the weights have learnt is scored as a dev row, by any route, and no saved file gives a dev row away."""

import json
import pickle
import zlib

import numpy as np
import pytest

import extrabert as eb
from extrabert.data import Example, Splits
from tests.support import moods, rated_pairs, same_weights, snapshot

QUICK = {"max_steps": 1, "progress": False}


def numbered(examples):
    """Each label is its row's number, so a report's answers show which rows were scored."""
    return [Example(f"{e.text} {at}", e.text_pair, float(at)) for at, e in enumerate(examples)]


ROWS = numbered(moods(400))
NUMBERS = {"x": eb.Regression()}


def scored(model, name="x"):
    return {int(label) for _, label in model.report.tasks[name].answers}


def fit_everything(tiny, rows):
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny), NUMBERS)
    eb.MultiTaskTrainer(model, progress=False).fit({"x": rows}, max_steps=1)
    return model


def saved(thing, folder):
    thing.save_pretrained(folder)
    return folder


ROUTES = {
    "the model": lambda model, folder: model,
    "its encoder": lambda model, folder: model.encoder,
    "its folder": saved,
    "the loaded model": lambda model, folder: eb.MultiTaskModel.from_pretrained(saved(model, folder)),
    "the loaded encoder": lambda model, folder: eb.BertEncoder.from_pretrained(saved(model, folder)),
    "the saved encoder": lambda model, folder: saved(model.encoder, folder),
    "an export": lambda model, folder: model.export_transformers(folder) or folder,
    "a pickle": lambda model, folder: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("first", ["fit", "dev="])
@pytest.mark.parametrize("given", [False, True], ids=["held out", "given"])
def test_learnt_rows_are_never_scored(route, first, given, tiny, tmp_path):
    if first == "fit":
        model = fit_everything(tiny, ROWS[:200])
    else:
        model = eb.train({"x": ROWS[:200]}, tiny, dev={"x": ROWS[390:]}, tasks=NUMBERS, **QUICK)
    data = Splits(ROWS[300:], ROWS[197:300]) if given else ROWS
    again = eb.train({"x": data}, ROUTES[route](model, tmp_path), tasks=NUMBERS, **QUICK)
    assert min(scored(again)) >= 200 and len(scored(again)) > (80 if given else 15)


def test_with_every_row_learnt_there_is_no_dev_score(tiny, tmp_path):
    again = eb.train({"x": ROWS}, saved(fit_everything(tiny, ROWS), tmp_path), tasks=NUMBERS, **QUICK)
    assert again.scores is None and "may have learnt" in "".join(again.report.notes)


def test_given_dev_rows_that_the_same_run_trains_on_are_not_scored(tiny):
    model = eb.train({"x": Splits(ROWS[:100], ROWS[90:120])}, tiny, tasks=NUMBERS, **QUICK)
    assert scored(model) == set(range(100, 120)) and "10 dev examples were not scored" in str(model.report)


@pytest.mark.parametrize("rows", [ROWS, numbered(rated_pairs(400))], ids=["texts", "pairs"])
def test_later_runs_on_the_same_rows_score_the_same_ones(rows, tiny, tmp_path):
    first = eb.train({"x": rows}, tiny, tasks=NUMBERS, out=tmp_path / "first", **QUICK)
    between = eb.train({"x": rows[::-1]}, tmp_path / "first", tasks=NUMBERS, seed=5, **QUICK)
    last = eb.train({"other": rows}, between.encoder, tasks={"other": eb.Regression()}, **QUICK)
    assert len(scored(first)) > 30 and scored(first) == scored(between) == scored(last, "other")
    assert len(last.encoder.learnt_rows.sketches) == 1


def test_a_few_new_rows_are_mostly_learnt_and_the_old_dev_rows_mostly_stay(tiny):
    rows = [Example(e.text, label=at % 2) for at, e in enumerate(ROWS)]
    model = eb.train({"x": rows[:360]}, tiny, **QUICK)
    eb.train({"x": rows}, model, **QUICK)
    new_keys = eb.data.learnt_rows.row_keys(rows[360:], labelled=True)
    assert model.encoder.learnt_rows.may_include(new_keys).sum() >= 30 and model.report.tasks["x"].dev_examples == 40


def test_under_a_frozen_encoder_only_the_head_has_learnt(tiny):
    model = eb.train({"x": Splits(ROWS[:200], ROWS[200:220])}, tiny, tasks=NUMBERS, frozen=True, **QUICK)
    swapped = {"x": Splits(ROWS[200:220], ROWS[:200])}
    assert len(scored(eb.train(swapped, model.encoder, tasks=NUMBERS, **QUICK))) == 200
    assert scored(eb.train(swapped, model, **QUICK)) == set()


def test_reading_texts_without_their_labels_does_not_spoil_them(tiny):
    adapted = eb.train({"words": Splits(ROWS, moods(9, 1))}, tiny, tasks={"words": "masked_lm"}, **QUICK)
    assert len(scored(eb.train({"x": Splits(ROWS[:300], ROWS[300:])}, adapted.encoder, tasks=NUMBERS, **QUICK))) == 100


def test_one_encoder_serves_several_folds(tiny):
    def folds(start):
        rows, options = moods(90), {"max_steps": 5, "learning_rate": 3e-3, "progress": False}
        parts = [Splits([e for at, e in enumerate(rows) if at % 3 != fold], rows[fold::3]) for fold in range(3)]
        return [eb.train({"x": part}, start, **options) for part in parts]

    encoder = eb.BertEncoder.from_pretrained(tiny)
    before = snapshot(encoder)
    for shared, fresh in zip(folds(encoder), folds(tiny), strict=True):
        assert shared.scores == fresh.scores and same_weights(snapshot(shared), snapshot(fresh))
    assert same_weights(snapshot(encoder), before)


SECRETS = [Example(f"my code is {100_000 + 4_999 * n}", label=n % 2) for n in range(180)]


def test_no_saved_file_or_pickle_confirms_a_dev_row(tiny, tmp_path):
    model = eb.train({"x": SECRETS}, tiny, **QUICK)
    model.save_pretrained(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*.json"))
    checksums = [zlib.crc32(example.text.replace(" ", "").encode()) for example in SECRETS]
    assert not any(str(checksum).encode() in stored for checksum in checksums)
    assert b"my code is" not in stored + pickle.dumps(model)


def test_dev_rows_look_like_texts_that_were_never_seen(tiny):
    learnt = eb.train({"x": SECRETS}, tiny, **QUICK).encoder.learnt_rows
    keys_of = eb.data.learnt_rows.row_keys
    assert (~learnt.may_include(keys_of(SECRETS, labelled=True))).sum() == 18
    guesses = keys_of((Example(f"my code is {number}") for number in range(100_000, 150_000)), labelled=True)
    assert learnt.may_include(guesses).mean() == pytest.approx(1 / 16, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_a_sketch_matches_all_that_went_in_and_none_of_its_dev_keys(seed):
    from extrabert.data.learnt_rows import Sketch

    random = np.random.default_rng(seed)
    keys, dev = (random.integers(2**64, size=int(10 ** random.uniform(0, 4)), dtype=np.uint64) for _ in range(2))
    sketch = Sketch.from_json(json.loads(json.dumps(Sketch.of(keys, dev).to_json())))
    assert sketch.matches(keys).all() and not sketch.matches(dev).any()


def test_evaluate_says_when_it_is_given_training_rows(tiny, caplog):
    model = fit_everything(tiny, ROWS[:200])
    model.evaluate("x", ROWS[200:])
    assert not caplog.records
    model.evaluate("x", ROWS[:100])
    assert "trained on about 100 of these 100" in caplog.text


def test_a_finished_runs_folder_has_no_digest_of_its_dev_rows(tiny, tmp_path):
    eb.train({"x": Splits(SECRETS[1:], SECRETS[:1])}, tiny, out=tmp_path, **QUICK)
    assert "dev data" not in (tmp_path / "checkpoint/checkpoint.json").read_text()


def test_a_frozen_masked_lm_head_takes_its_rows_with_it(tiny):
    options = {"tasks": {"words": "masked_lm"}, **QUICK}
    first = eb.train({"words": Splits(ROWS, moods(9, 1))}, tiny, frozen=True, **options)
    assert eb.train({"words": ROWS}, first.encoder, **options).scores is None
