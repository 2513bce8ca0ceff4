"""Runs the Python and TOML blocks and the commands of the manual, and the examples, at a small size."""

import gzip
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import openpyxl
import pytest

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.heads import HEADS
from extrabert.tasks import TASKS
from tests.cli.test_cli import cli, write_csv
from tests.support import ROOT, documents, moods, questions, rated_pairs, tagged, unseen

BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, (language, code) in enumerate(re.findall(r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.S))
]


def _loader(name, splits):
    def load(folder=None):
        return splits

    load.__name__ = name
    return load


@pytest.fixture(autouse=True)
def small_world(tiny, tmp_path, monkeypatch):
    """Every hub name leads to the tiny encoder, and every data set to a few rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("extrabert.hub.download", lambda *arguments, **options: tiny)
    monkeypatch.setattr(HEADS, "custom", {name: cls for name, cls in HEADS.custom.items() if name != "wide"})
    monkeypatch.setattr(TASKS, "custom", dict(TASKS.custom))
    pairs = rated_pairs(20)
    duplicates = [Example(*example.texts, label=example.label > 0) for example in pairs]
    for name, examples, labels in [
        ("sst5", moods(20), ("bad", "good")),
        ("quora", duplicates, (False, True)),
        ("cfimdb", moods(20), ("bad", "good")),
        ("stsb", pairs, ()),
        ("snli", duplicates, (False, True)),
        ("snli_similarity", pairs, ()),
    ]:
        splits = Splits(examples, unseen(examples), [Example(*e.texts, id="t") for e in examples[:2]], labels)
        monkeypatch.setattr(eb.data, name, _loader(name, splits))
    (tmp_path / "notes.txt").write_text("\n\n".join(example.text for example in documents(20)))
    teams = {"bad": "billing", "good": "shipping"}
    write_csv(tmp_path / "tickets.csv", [("body", "team"), *((e.text, teams[e.label]) for e in moods(30))])
    write_csv(tmp_path / "ratings.csv", [("review", "rating"), *((e.text, e.label + 1) for e in pairs)])


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_block_runs(language, code, tmp_path):
    (tmp_path / f"block.{language}").write_text(code, encoding="utf-8")
    if language == "toml":
        cli("train", "block.toml")
    else:
        assert "eb" in runpy.run_path("block.python", run_name="__main__")


@pytest.mark.parametrize("page", ["README.md", "docs/comparing.md"])
def test_a_pages_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.setattr("extrabert.auto.plan.MIN_STEPS", 1)
    workbook = openpyxl.Workbook()
    for row in [("review", "rating"), *((e.text, e.label + 1) for e in rated_pairs(20))]:
        workbook.active.append(row)
    workbook.save("ratings.xlsx")
    write_csv(tmp_path / "new.csv", [("body", "review"), ("a fine cat", "a dull dog")])
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    commands = re.findall(r"^extrabert (.*)", "".join(blocks), re.M)
    *_, compared = (cli(*shlex.split(command, comments=True)) for command in commands)
    assert "Verdict" in compared.stdout


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        path = ROOT / "examples" / name
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    return run


def put(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def test_three_tasks(example):
    assert "overall" in example("three_tasks.py", "--pcgrad", "--out", "saved")
    assert list(eb.MultiTaskModel.from_pretrained("saved").tasks) == ["sentiment", "paraphrase", "similarity"]
    assert re.search(r"Recall of 'good': .*\n.* \d+ of 50", example("paper/weaknesses.py", "saved"))


@pytest.mark.parametrize("phase", range(1, 7))
def test_a_phase_of_the_paper(phase, example):
    printed = example(f"paper/phase{phase}.py", "--epochs", 1, "--out", "run", *["--frozen"] * (phase == 2))
    assert [line.split()[0] for line in printed.splitlines()] == ["sentiment", "paraphrase", "similarity", "overall"]
    assert re.fullmatch(r"id,prediction\nt,[01]\nt,[01]\n", Path("run/sentiment-test.csv").read_text())


@pytest.mark.parametrize(("name", "runs"), [("ablations", 11), ("phase6_causes", 4)])
def test_a_study_runs_each_variant(name, runs, example):
    assert len(re.findall(r"overall +0\.\d+", example(f"paper/{name}.py", "--epochs", 8, "--share", 0.5))) == runs


def test_a_phase_on_a_budget(example):
    example("paper/phase4.py", "--epochs", 1, "--examples", 4, 8, 12, "--batch-size", 4, "--out", "run")
    assert json.loads(Path("run/checkpoint/checkpoint.json").read_text())["progress"]["curves"]["steps"] == 6


def test_phase_6_is_watched_as_sentiment_runs_out(example):
    printed = example("paper/phase6_causes.py", "--epochs", 1, "--examples", 12, 20, 20, "--batch-size", 12)
    assert printed.count("Sentiment at step 3, when it has run out") == 3
    assert printed.count("with batch norm's statistics taken again") == 3


def test_long_reviews(example):
    assert "accuracy" in example("paper/long_reviews.py", ".", "--frozen-layers", 1)


def test_the_short_run(example):
    assert "overall" in example("paper/short_run.py", "--minutes", 0.005, "--frozen-layers", 1)


def test_the_long_run_and_its_repeat(example):
    first, again = (example("paper/long_run.py", "--steps", 2, "--frozen-layers", 1) for _ in range(2))
    assert re.search(r"overall +0\.\d+", again)[0] in first


def test_the_main_task_alone_and_protected(example):
    assert example("paper/main_task.py", "--steps", 2, "--frozen-layers", 1).count("macro_f1") >= 3


def test_the_papers_baselines(example):
    assert "cfimdb" in example("paper/sentiment_only.py", "--epochs", 1, "--out", "run")
    assert Path("run/sst5/sst5-test.csv").exists()


def test_four_kinds(example):
    conll = "\n\n".join("\n".join(map("\t".join, zip(e.words, e.label, strict=True))) for e in tagged(9))
    asked = [{"context": e.text_pair, "qas": [{"question": e.text, "answers": e.label}]} for e in questions(9)]
    for names, text in [
        ("wnut17/wnut17train.conll wnut17/emerging.dev.conll", conll),
        ("squad/train-v1.1-subset.json.gz squad/dev-v1.1.json.gz", json.dumps({"data": [{"paragraphs": asked}]})),
        ("goemotions/train.tsv.gz goemotions/dev.tsv", "a cat\t0,1\tx\na dog\t1\ty\n"),
        ("goemotions/labels.txt", "joy\nfear"),
        ("wikitext2/wiki.test.raw.gz wikitext2/wiki.valid.raw.gz", Path("notes.txt").read_text()),
    ]:
        for name, word in zip(names.split(), ("cat", "car"), strict=False):
            put(name, text.replace("cat", word).replace("Cat", word.title()))
    assert example("four_kinds.py", ".").count("for the baseline") == 4


def test_coreference(example):
    header = "Text\tPronoun\tPronoun-offset\tA\tA-offset\tA-coref\tB\tB-offset\tB-coref\n"
    for split in ("development", "validation", "test"):
        put(f"gap/gap-{split}.tsv", header + "a cat and a dog. it naps\tit\t17\tcat\t2\tTRUE\tdog\t12\tFALSE\n" * 8)
    assert "1.000 on test" in example("coreference.py", "gap", "--epochs", 30)


def test_glue(example):
    for split in ("train", "dev"):
        put(f"CoLA/{split}.tsv", "x\t1\t\ta cat naps\nx\t0\t*\tnaps a cat\n")
    assert example("glue.py", ".", "--tasks", "cola").startswith("cola: matthews")


def test_other_data(example, monkeypatch):
    monkeypatch.setattr(eb.data, "glue", lambda name, folder: eb.data.sst5())
    monkeypatch.setattr("extrabert.auto.plan.MIN_STEPS", 1)
    for part in ("train", "test"):
        put(f"banking77/{part}.csv", Path("tickets.csv").read_text())
    assert re.search(r"overall, against plain +defaults", example("other_data.py", "."))


def test_domains(example):
    assert "Standardised: the three largest" in example("domains.py", "tickets.csv", "ratings.csv")
    assert Path("domains.png").stat().st_size > 10_000
