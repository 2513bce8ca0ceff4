import json
import re

import numpy as np
import pytest
from scipy import stats

import extrabert as eb
from extrabert.comparison.results import Comparison, Trial, headlines_without_each_part
from extrabert.data import Example
from extrabert.training.loop import TrainingLoop
from tests.cli.test_cli import cli, write_csv
from tests.support import moods, rated_pairs, unseen

DATA = {"mood": moods(80), "<b>score": rated_pairs(40)}


def simulated(rng, gain, dev_size=300, seeds=3):
    """Runs of one way err mostly on the same examples, as real ones do."""
    task, trials = eb.Classification([0, 1]), []
    for way, accuracy in [("together", 0.7 + gain), ("alone", 0.7)]:
        usual = rng.random(dev_size) < accuracy
        for seed in range(seeds):
            right = np.where(rng.random(dev_size) < 0.2, rng.random(dev_size) < accuracy, usual)
            scores = headlines_without_each_part(task, [(int(each), 1) for each in right])
            trials.append(Trial(way, seed, 1.0, {"a": 1}, {"a": scores}))
    return Comparison(trials).results[1].verdict


def test_noise_is_seldom_called_a_difference_and_a_real_one_is_found():
    rng = np.random.default_rng(0)
    assert sum(simulated(rng, 0) != "within the noise" for _ in range(60)) <= 6
    assert {simulated(rng, 0.2) for _ in range(5)} == {"better"}
    assert {simulated(rng, -0.25) for _ in range(5)} == {"worse"}


def test_the_overall_score_sets_strategies_against_each_other():
    def trial(way, seed, **scores):
        return Trial(way, seed, 1.0, dict.fromkeys(scores, 1), {name: [score] * 11 for name, score in scores.items()})

    means, trials = {"sum": (0.6, 0.8), "mine": (0.7, 0.9)}, []
    for seed, luck in enumerate([-0.01, 0, 0.01]):
        trials += [trial(way, seed, a=a + luck, b=b + luck) for way, (a, b) in means.items()]
        trials += [trial("alone", seed, a=0.7 + luck), trial("alone", seed, b=0.9 + luck)]
    comparison = Comparison(trials)
    assert [row.verdict for row in comparison.overall()] == ["", "worse", "within the noise"]
    _, mine = comparison.overall(against="sum")
    interval = stats.ttest_ind([0.79, 0.8, 0.81], [0.69, 0.7, 0.71], equal_var=False).confidence_interval()
    assert (mine.gain - mine.noise, mine.gain + mine.noise) == pytest.approx(interval)
    assert re.search(r"overall, against sum +mine +0.800 .* better", str(comparison))


def test_the_runs_are_those_that_a_user_would_make(tiny, tmp_path):
    data = {name: eb.data.Splits(examples, unseen(examples[:20])) for name, examples in DATA.items()}
    strategies = {"sum": eb.Sum(), "projection": eb.PCGrad(main="mood")}
    comparison = eb.compare(data, tiny, 2, strategies=strategies, seeds=2, batch_size=8, out=tmp_path, progress=False)
    assert [(r.task, r.way) for r in comparison.results] == [(n, way) for n in DATA for way in ("alone", *strategies)]
    together, _, *alone = comparison.trials[4:]
    for trial, name in zip(alone, DATA, strict=True):
        assert 0 <= trial.drawn[name] - together.drawn[name] < 8
    model = eb.train(data, tiny, 2, seed=1, batch_size=8, keep_best=None, progress=False)
    assert together.scores["mood"][0] == model.scores["mood"]["accuracy"]
    html = (tmp_path / "comparison.html").read_text()
    assert html.count("<svg") == 3 and "&lt;b&gt;score" in html and "<b>score" not in html


def test_a_task_alone_gets_as_many_examples_whatever_its_size(tiny):
    data = {name: eb.data.Splits(moods(size), unseen(moods(5))) for name, size in [("a", 9), ("b", 17)]}
    together, *alone = eb.compare(data, tiny, 4, seeds=2, batch_size=8, progress=False).trials[:3]
    assert [0 <= trial.drawn[name] - together.drawn[name] < 8 for trial, name in zip(alone, data, strict=True)] == [
        True
    ] * 2


def test_a_small_task_alone_gets_enough_steps(tiny, monkeypatch):
    steps, train = [], TrainingLoop.train
    monkeypatch.setattr(TrainingLoop, "train", lambda run: steps.append(run.schedule.total) or train(run))
    data = {name: eb.data.Splits(moods(size, size), unseen(moods(5))) for name, size in [("small", 12), ("large", 300)]}
    together = eb.compare(data, tiny, 1, seeds=2, progress=False).trials[0]
    assert together.drawn["small"] < 64 and steps[1] >= 0.9 * steps[0]


def test_a_refused_overwrite_keeps_the_finished_runs(tiny, tmp_path):
    options = {"max_steps": 1, "seeds": 2, "out": tmp_path, "progress": False}
    eb.compare(DATA, tiny, **options)
    before = (tmp_path / "comparison.json").read_text()
    with pytest.raises(eb.InputError, match="'meh'"):
        eb.compare(DATA, tiny, dev={"mood": [Example("cat", label="meh")]}, overwrite=True, **options)
    assert (tmp_path / "comparison.json").read_text() == before


def test_a_stopped_comparison_resumes_to_the_same_results(tiny, tmp_path, monkeypatch):
    def compare(**options):
        settings = {"batch_size": 8, "checkpoint_minutes": 0, "progress": False, "device": "cpu", "seeds": 2}
        return eb.compare(DATA, tiny, max_steps=6, **settings | options).results

    expected, steps, step = compare(), [], TrainingLoop._update

    def stopping(run):
        steps.append(1)
        if len(steps) == 9:
            raise ZeroDivisionError
        step(run)

    monkeypatch.setattr(TrainingLoop, "_update", stopping)
    with pytest.raises(ZeroDivisionError):
        compare(out=tmp_path)
    with pytest.raises(eb.InputError, match="resume=True"):
        compare(out=tmp_path)
    with pytest.raises(eb.InputError, match="batch_size was 8"):
        compare(out=tmp_path, resume=True, batch_size=4)
    assert compare(out=tmp_path, resume=True) == expected
    assert len(steps) == 1 + 2 * (6 + 8 + 5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["comparison.html", "comparison.json"]

    more = {"together": eb.Sum(), "level": eb.Sum(size_exponent=0.25)}
    assert [row for row in compare(out=tmp_path, resume=True, strategies=more) if row.way != "level"] == expected
    assert len(steps) == 1 + 2 * (6 + 8 + 5) + 2 * 6
    with pytest.raises(eb.InputError, match="in that order"):
        compare(out=tmp_path, resume=True, strategies=dict(reversed(more.items())))
    with pytest.raises(eb.InputError, match=r"'size_exponent': 0\.25.*, and is .*'size_exponent': 0\.5"):
        compare(out=tmp_path, resume=True, strategies=more | {"level": eb.Sum(size_exponent=0.5)})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"mood": moods(40)}, {}, "two tasks"),
        (DATA, {"seeds": 1}, "at least 2"),
        (DATA, {"keep_best": "overall"}, "flatter"),
        (DATA, {"strategies": [eb.Sum()]}, "must name each"),
        (DATA, {"strategies": {"sum": eb.Sum(), "p": eb.PCGrad(main="typo")}}, "typo"),
        ({name: [Example("a", label=0), Example("b", label=1)] for name in "ab"}, {}, "dev"),
    ],
)
def test_refusals_come_before_any_training(data, options, message):
    with pytest.raises(eb.InputError, match=message):
        eb.compare(data, "no/encoder", **options)


def test_the_command(tiny, tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for seed, file in enumerate(files):
        write_csv(file, [("text", "label"), *((e.text, e.label) for e in moods(60, seed))])
    options = ["--encoder", tiny, "--max-steps", 2, "--seeds", 2, "--out", tmp_path / "out", "--strategy", "pcgrad:a"]
    results = json.loads(cli("compare", *files, *options, "--json").stdout)["results"]
    assert [(r["task"], r["way"]) for r in results] == [(n, way) for n in "ab" for way in ("alone", "pcgrad:a")]
    assert "within the noise" in cli("compare", *files, *options, "--resume").stdout
    (tmp_path / "job.toml").write_text('overwrite = true\ntasks = { a.file = "a.csv", b.file = "b.csv" }')
    assert "holds a comparison" in cli("compare", tmp_path / "job.toml", *options, status=1).stderr


def test_a_task_that_is_worse_together_gets_the_setting_to_try():
    def printed(together):
        scores = {"alone": {"a": 0.8, "b": 0.8}, "together": {"a": together, "b": 0.8}}
        trials = [
            Trial(
                way,
                seed,
                1.0,
                {"a": 9, "b": 9},
                {name: [score + seed / 1000] * 11 for name, score in scores[way].items()},
            )
            for seed in range(3)
            for way in ("together", "alone")
        ]
        return str(eb.Comparison(trials))

    assert "own_layers={'a': 2}" in printed(0.7) and "own_layers" not in printed(0.8)
