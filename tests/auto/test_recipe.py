"""The probe, the fine-tuning after it, and cross-validation."""

import random

import numpy as np
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression, Ridge

import extrabert as eb
from extrabert.auto.folds import assign_folds
from extrabert.auto.probing.linear_fit import PENALTIES, fit_path
from extrabert.data import Example, Splits
from extrabert.model.families import FAMILIES
from tests.cli.test_cli import cli, write_csv
from tests.model.test_families import LONG, SHORT, random_checkpoint
from tests.support import GOOD, PLAIN, moods, relative_error, same_weights, snapshot, tagged, unseen
from tests.training.test_resume import interrupt

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def deep(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig.from_pretrained(tiny, num_hidden_layers=6)).save_pretrained(folder)
    (folder / "vocab.txt").write_text((tiny / "vocab.txt").read_text())
    return folder


def noisy(count, seed=0, wrong=0.05):
    """Short texts that a probe reads well, but not perfectly."""
    rng = random.Random(seed)
    labels = [at % 2 for at in range(count)]
    texts = [" ".join([*rng.choices(PLAIN, k=4), *[("bad", "good")[label]] * 3]) for label in labels]
    return [Example(text, label=label ^ (rng.random() < wrong)) for text, label in zip(texts, labels, strict=True)]


def word_order(count, seed=0):
    """Whether the cat comes before the dog, which no mean of frozen vectors shows well."""
    rng = random.Random(seed)
    rows = [rng.sample(["cat", "dog", *rng.choices([*GOOD, "the", "a"], k=4)], 6) for _ in range(count)]
    return [Example(" ".join(row), label=row.index("cat") < row.index("dog")) for row in rows]


@pytest.mark.parametrize("rows", [40, 400])
def test_the_fits_are_scikit_learns(rows):
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(rows, 64)) * rng.uniform(0.7, 2, 64) + 3, dtype=torch.float32)
    values = features[:, :3].sum(1) + torch.tensor(rng.normal(size=rows), dtype=torch.float32)
    classes = torch.bucketize(values, values.quantile(torch.tensor([0.3, 0.6])))
    standard = ((features - features.mean(0)) / features.std(0, correction=0) / 8).numpy()
    for penalty, fit in zip(
        PENALTIES, fit_path(features, classes, eb.Classification(range(3)).loss, 3, 64), strict=True
    ):
        expected = (
            LogisticRegression(alpha=penalty, tol=1e-8, max_iter=2000).fit(standard, classes).predict_proba(standard)
        )
        assert np.abs(fit(features).softmax(1).numpy() - expected).mean() < 0.005
    for penalty, fit in zip(PENALTIES, fit_path(features, values, eb.Regression().loss, 1, 64), strict=True):
        assert fit(features)[:, 0].numpy() == pytest.approx(
            Ridge(penalty).fit(standard, values).predict(standard), abs=0.05
        )


def test_constant_dimensions_get_no_large_weights():
    features = torch.randn(200, 16, generator=torch.Generator().manual_seed(0))
    features[:, :3] = 0.5 + 1e-7 * features[:, :3]
    *_, fit = fit_path(features, (features[:, 5] > 0).long(), eb.Classification([0, 1]).loss, 2, 16)
    assert fit.weight[:, :3].abs().max() < 1e-2 * fit.weight.abs().max()


@pytest.mark.parametrize("family", FAMILIES)
def test_cached_layers_give_the_same_outputs_and_gradients(family, tiny, tmp_path, device):
    random_checkpoint(tmp_path, tiny, family)
    encoder = eb.BertEncoder.from_pretrained(tmp_path, device=device, precision="fp32", dropout=0).train()
    sequences, results = encoder.tokenizer.encode([*SHORT, *LONG], read_all=True), []
    for given in (sequences, encoder.with_lower_layers(sequences, 2)):
        encoder.zero_grad()
        vectors = encoder.read(given)
        vectors[:, 0].sum().backward()
        results.append((vectors.detach().cpu(), encoder.layers[2].qkv.weight.grad.cpu()))
    assert encoder.training and encoder.layers[1].qkv.weight.grad is None
    assert all(relative_error(cached, whole) < 1e-4 for whole, cached in zip(*results, strict=True))


@pytest.mark.parametrize(("make", "frozen_layers"), [(noisy, 3), (word_order, 2)])
def test_the_probe_decides_how_many_layers_learn(make, frozen_layers, deep):
    passes, before = [], eb.BertEncoder.from_pretrained(deep)
    before.layers[0].register_forward_hook(lambda _, inputs, output: passes.append(torch.is_grad_enabled()))
    model = eb.train({"x": Splits(make(1200), unseen(make(200, 1)))}, before, keep_best=None, progress=False)
    changed = [
        not same_weights(snapshot(a), snapshot(b)) for a, b in zip(model.encoder.layers, before.layers, strict=True)
    ]
    assert changed == [False] * frozen_layers + [True] * (6 - frozen_layers) and not any(passes)
    report = model.report
    assert report.settings["frozen_layers"] == frozen_layers and report.settings["encoder"] == str(deep)
    assert any(f"Training {6 - frozen_layers} of the encoder's 6 layers, because" in note for note in report.notes)
    task = report.tasks["x"]
    assert f"+/- {task.margins['accuracy']:.3f}; the probe has {task.probe['accuracy']:.3f}" in str(report)
    assert all(module.p == 0.1 for module in model.encoder.modules() if isinstance(module, torch.nn.Dropout))


def test_what_the_user_sets_is_obeyed(deep):
    own = {"learning_rate": 1e-4, "frozen_layers": 0, "batch_size": 20}
    report = eb.train(
        {"x": Splits(noisy(100, wrong=0), unseen(noisy(40, 1, 0)))}, deep, 3, progress=False, **own
    ).report
    assert report.steps == 15 and own.items() <= report.settings.items()


def test_a_solved_task_and_a_frozen_encoder_stop_at_the_probe(deep, tmp_path):
    for wrong, options in [(0, {}), (0.1, {"frozen": True})]:
        data, options = {"x": noisy(1200, wrong=wrong)}, options | {"out": tmp_path / str(wrong), "progress": False}
        model = eb.train(data, deep, **options)
        assert model.report.steps == 0 and model.scores["x"] == model.report.tasks["x"].probe
        assert same_weights(snapshot(model.encoder), snapshot(eb.BertEncoder.from_pretrained(deep)))
        assert not model.untrained and not model.encoder.frozen and model.scores["x"]["accuracy"] > 0.8
        again = eb.train(data, deep, resume=True, **options)
        assert again.report is None and same_weights(snapshot(again), snapshot(model))


def test_a_run_never_ends_below_the_probe(deep):
    data = {"x": Splits(noisy(300), unseen(noisy(100, 1)))}
    model = eb.train(data, deep, 2, learning_rate=0.5, frozen_layers=0, progress=False)
    probe = model.report.tasks["x"].probe
    assert model.report.history[-1].scores["x"]["accuracy"] < probe["accuracy"] and "Kept the probe" in str(
        model.report
    )
    assert model.scores["x"] == probe == model.evaluate("x", data["x"])


@pytest.mark.parametrize("rows", [120, 1200], ids=["cross-validated", "held out"])
def test_a_seed_repeats_a_run_and_resuming_is_exact(rows, deep, tmp_path):
    data, options = {"x": word_order(rows)}, {"device": "cpu", "progress": False, "seed": 3}
    whole = eb.train(data, deep, **options)
    assert whole.report.steps > 20
    with pytest.raises(KeyboardInterrupt):
        eb.train(data, deep, out=tmp_path, callbacks=interrupt(15), **options)
    resumed = eb.train(data, deep, out=tmp_path, resume=True, **options)
    assert same_weights(snapshot(whole), snapshot(resumed)) and whole.scores == resumed.scores


def test_few_rows_are_all_learnt_and_none_is_scored_by_a_model_that_knows_it(deep):
    rng = random.Random(0)
    examples = [Example(" ".join(rng.choices(PLAIN, k=8)), label=rng.choice("ab")) for _ in range(150)]
    model = eb.train({"x": examples}, deep, progress=False)
    task = model.report.tasks["x"]
    assert (task.examples, task.dev_examples, task.never_seen, model.report.folds) == (150, 150, 0, 3)
    assert model.scores["x"]["accuracy"] < 0.62 and "3-fold cross-validation" in str(model.report)
    assert eb.train({"x": examples}, model, max_steps=1, progress=False).scores is None


def test_folds_are_stratified_and_keep_equal_texts_together():
    for seed in range(10):
        examples = random.Random(seed).choices(moods(60), k=90)
        data, task = {"a": Splits(examples), "b": Splits(examples[::-1][:50])}, eb.Classification(["bad", "good"])
        folds = assign_folds(data, dict.fromkeys(data, task), seed)
        placed = {(e.text, fold) for name in data for e, fold in zip(data[name].train, folds[name], strict=True)}
        assert len(placed) == len({example.text for example in examples})
        assert np.ptp(np.bincount(folds["a"][[e.label == "good" for e in examples]])) <= 5
    assert not assign_folds({"a": Splits(moods(1) * 30)}, {"a": task}, 0)


def test_five_shots_beat_logistic_regression_on_the_same_vectors(real_data, from_hub):
    train, test = (eb.data.read(real_data / f"banking77/{name}.csv") for name in ("train_5", "test"))
    encoder, test = eb.BertEncoder.from_pretrained(from_hub(MINILM)), test[::3]
    peer = LogisticRegression(alpha=0.01, max_iter=1000).fit(encoder.embed(train), [example.label for example in train])
    model = eb.train({"x": train}, encoder, frozen=True, progress=False)
    assert model.report.tasks["x"].examples == 385 and any("its name is learnt" in note for note in model.report.notes)
    assert model.evaluate("x", test)["accuracy"] > peer.score(encoder.embed(test), [example.label for example in test])


def test_without_a_probe_training_is_the_trainers(deep, tmp_path):
    data = {"x": Splits(noisy(100), unseen(noisy(40, 1)))}
    plain = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(deep, device="cpu"), {"x": eb.Classification([0, 1])})
    eb.MultiTaskTrainer(plain, progress=False).fit(data, 2)
    assert same_weights(snapshot(eb.train(data, deep, 2, probe=False, device="cpu", progress=False)), snapshot(plain))
    write_csv(tmp_path / "x.csv", [("text", "label"), *((e.text, e.label) for e in noisy(100))])
    for flags in ([], ["--no-probe"]):
        printed = cli("train", tmp_path / "x.csv", "--encoder", deep, "--out", tmp_path / "m", "--overwrite", *flags)
        assert ("the probe has" in printed.stdout) == ("The probe will take about" in printed.stderr) == (not flags)


def test_tagging_has_no_probe_but_freezes_the_lowest_layers(deep):
    data = {"tags": tagged(64), "mood": moods(64)}
    report = eb.train(data, deep, 1, progress=False).report
    assert report.settings["frozen_layers"] == 1 and not any(task.probe for task in report.tasks.values())
