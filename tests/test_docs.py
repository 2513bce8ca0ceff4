"""Runs the Python and TOML blocks of the manual, and the example, at a small size."""

import re
import runpy
import sys

import pytest

import extrabert as eb
from extrabert.data import Example, Splits
from extrabert.heads import HEADS
from tests.cli.test_cli import cli, write_csv
from tests.support import ROOT, moods, rated_pairs

BLOCKS = [
    pytest.param(language, code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for index, (language, code) in enumerate(re.findall(r"```(python|toml)\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.fixture(autouse=True)
def small_world(tiny, tmp_path, monkeypatch):
    """Every hub name leads to the tiny encoder, and every data set to a few rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("extrabert.hub.download", lambda *arguments, **options: tiny)
    monkeypatch.setattr(HEADS, "_classes", {name: cls for name, cls in HEADS.items() if name != "wide"})
    pairs = rated_pairs(20)
    duplicates = [Example(*example.texts, label=example.label > 0) for example in pairs]
    for name, examples, labels in [
        ("sst5", moods(20), ("bad", "good")),
        ("quora", duplicates, (False, True)),
        ("stsb", pairs, ()),
        ("snli_similarity", pairs, ()),
    ]:
        monkeypatch.setattr(eb.data, name, lambda folder=None, splits=Splits(examples, examples, labels=labels): splits)  # noqa: B008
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


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["three_tasks.py", "--pcgrad", "--out", "saved"])
    runpy.run_path(str(ROOT / "examples/three_tasks.py"))
    assert "overall" in capsys.readouterr().out
    assert list(eb.MultiTaskModel.from_pretrained("saved").tasks) == ["sentiment", "paraphrase", "similarity"]
