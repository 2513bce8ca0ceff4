"""Runs the manual's code blocks and the examples at a small size, and checks their outcomes. Also checks its links."""

import ast
import gzip
import json
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas
import pytest
import torch

import extrabert as eb
from extrabert.cli import main
from extrabert.data import Example, Splits
from extrabert.heads import HEADS
from extrabert.tasks import TASKS
from tests.cli.test_cli import cli, write_csv
from tests.support import (
    ROOT,
    documents,
    moods,
    questions,
    rated_pairs,
    same_weights,
    snapshot,
    tagged,
    tickets,
    train,
    unseen,
)

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
TEAMS = ["billing", "shipping"]
FENCE = r"^```(\w*)\n(.*?)^```"


@dataclass(frozen=True)
class Block:
    page: str
    section: str
    language: str
    code: str

    @property
    def name(self):
        return f"{self.page}#{self.section}:{self.language}"


def anchor(heading):
    """As GitHub makes them."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def blocks_of(page):
    section = ""
    for language, code, heading in re.findall(rf"{FENCE}|^##+ ([^\n]*)", page.read_text("utf-8"), re.S | re.M):
        if heading:
            section = anchor(heading)
        else:
            yield Block(page.stem, section, language, code)


def prose_of(page):
    return re.sub(FENCE, "", page.read_text("utf-8"), flags=re.S | re.M)


# api.md is made from docstrings, whose examples are not this file's to check.
BLOCKS = [block for page in PAGES if page.name != "api.md" for block in blocks_of(page)]
CHECKS = {}
# These install, need real data or start processes. Only their scripts, commands and flags are checked.
NOT_RUN = {
    "CONTRIBUTING#set-up-and-check:sh",
    "README#:sh",
    "large-runs#several-processes-and-machines:sh",
    "performance#method:sh",
    "results#agreement-with-transformers:sh",
    "results#the-papers-three-tasks:sh",
    "results#the-six-phases:sh",
    "results#why-phase-6-fails:sh",
    "server#:sh",
    "serving#install-without-torch:sh",
    "tutorial#install:sh",
}


def checks(name):
    """Register a block's check. It gets a Python block's variables, and as `printed` the standard output."""

    def register(check):
        CHECKS[name] = check
        return check

    return register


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
    write_csv(tmp_path / "pairs.csv", [("query", "passage"), *(pair.texts for pair in pairs)])
    teams = {"bad": "billing", "good": "shipping"}
    write_csv(tmp_path / "tickets.csv", [("body", "team"), *((e.text, teams[e.label]) for e in moods(30))])
    write_csv(tmp_path / "ratings.csv", [("review", "rating"), *((e.text, e.label + 1) for e in pairs)])


def run_block(block, capsys, monkeypatch):
    if "priority" in block.code:
        write_tables_with_several_labels()
    if block.language == "sh":
        return SimpleNamespace(printed="".join(run_line(line, monkeypatch) for line in block.code.splitlines()))
    Path(f"block.{block.language}").write_text(block.code, encoding="utf-8")
    if block.language == "toml":
        return SimpleNamespace(printed=cli("train", "block.toml").stdout)
    variables = runpy.run_path("block.python", run_name="__main__")
    return SimpleNamespace(**variables, printed=capsys.readouterr().out)


def run_line(line, monkeypatch):
    program, *arguments = shlex.split(line, comments=True)
    if program == "extrabert":
        return cli(*arguments).stdout
    if program == "cd":
        monkeypatch.chdir(*arguments)
        return ""
    assert program in ("mkdir", "cp", "printf"), f"the tests do not run {program}"
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def test_every_block_has_a_check():
    """The tutorial's blocks, and serving's command, depend on earlier ones. They have tests of their own."""
    in_sequence = {"serving#export-to-onnx:sh", *TUTORIAL}
    assert {block.name for block in BLOCKS} == {*CHECKS, *NOT_RUN, *in_sequence}
    names = [block.name for block in BLOCKS if block.name not in NOT_RUN]
    assert len(names) == len(set(names)), "two blocks of one section would share a check"


def write_tables_with_several_labels():
    for name, seed in [("tickets", 0), ("test", 1), ("new", 2)]:
        frame = tickets(40, seed).rename(columns={"cat": "late", "dog": "broken"})
        frame["team"] = frame.pop("mood").map({"bad": "billing", "good": "shipping"})
        frame["priority"] = (frame.pop("size") > 1.5) + 1
        (frame[["subject", "body"]] if name == "new" else frame).to_csv(f"{name}.csv", index=False)


@checks("README#on-your-own-files:sh")
def _(run):
    assert re.findall(r"^(\w+) +\w+ \d", run.printed.partition("Saved the")[2], re.M) == ["team", "priority", "topics"]
    assert "topics" in Path("my-model/report.html").read_text("utf-8")
    answers = pandas.read_csv("answers.csv")
    assert len(answers) == 40 and set(answers.team_prediction) <= set(TEAMS) and "topics_prediction" in answers


@checks("one-table#:python")
def _(run):
    assert list(map(type, run.model.tasks.values())) == [eb.Classification, eb.Classification, eb.MultiLabel]
    assert [line.split()[0] for line in run.printed.splitlines()] == ["team", "priority", "topics", "overall"]


@checks("one-table#dataframes:python")
def _(run):
    assert list(run.scores.tasks) == ["team", "priority"]
    assert (run.answers.team_prediction == run.test.team).mean() == run.scores["team"]["accuracy"]


@checks("one-table#scikit-learn:python")
def _(run):
    assert list(run.model.tasks["output_0"].labels) == TEAMS and np.isfinite(run.search.best_score_)


@checks("command-line#one-table-in-a-job:toml")
def _(run):
    tasks = eb.MultiTaskModel.from_pretrained("model").tasks
    assert list(map(type, tasks.values())) == [eb.Classification, eb.Regression, eb.MultiLabel]


@checks("README#in-python:python")
def _(run):
    *summary, last = run.printed.splitlines()
    assert re.fullmatch(r"overall +[01]\.\d+", next(line for line in summary if line.startswith("overall")))
    [score] = ast.literal_eval(last)
    assert 0 <= score <= 5
    saved = eb.MultiTaskModel.from_pretrained("out")
    assert list(saved.scores.tasks) == ["sentiment", "paraphrase", "similarity"]
    assert saved.predict("similarity", [("A cat naps.", "A kitten sleeps.")]) == pytest.approx([score])


@checks("command-line#toml-jobs:toml")
def _(run):
    tasks = eb.MultiTaskModel.from_pretrained("model").tasks
    assert (list(tasks["team"].labels), tasks["team"].head) == (TEAMS, eb.heads.MLP(depth=2))
    assert (type(tasks["stars"]), tasks["stars"].weight) == (eb.Regression, 0.5)
    assert "PCGrad" in Path("model/checkpoint/checkpoint.json").read_text()


@checks("comparing#:python")
def _(run):
    rows = {(row.task, row.way) for row in run.comparison.results}
    assert rows == {(task, way) for task in ("team", "stars") for way in ("alone", "sum", "protect team")}
    verdicts = {row.verdict for row in run.comparison.results if row.way != "alone"}
    assert verdicts <= {"better", "worse", "within the noise"}
    assert re.search("Score +Spread +Gain +Noise +Verdict", run.printed)
    assert "protect team" in Path("comparison/comparison.html").read_text("utf-8")


@checks("comparing#:sh")
def _(run):
    assert "Verdict" in run.printed
    trials = json.loads(Path("comparison/comparison.json").read_text())["trials"]
    assert {(trial["way"], trial["seed"]) for trial in trials} == {
        (way, seed) for way in ("alone", "sum", "pcgrad:tickets") for seed in range(3)
    }


def trained_and_loaded(task, examples):
    """Train a user's task, and check that the saved model has the same task and answers."""
    model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained("owner/encoder"), {"own": task})
    before = snapshot(model.head("own"))
    train(model, {"own": examples})
    assert not any(torch.equal(tensor, before[name]) for name, tensor in model.head("own").state_dict().items())
    model.save_pretrained("own")
    loaded = eb.MultiTaskModel.from_pretrained("own")
    assert loaded.tasks["own"] == model.tasks["own"]
    assert loaded.predict("own", examples) == model.predict("own", examples)
    return loaded


@checks("extending#a-head:python")
def _(run):
    model = trained_and_loaded(run.task, rated_pairs(40))
    assert model.head("own")[0].out_features == 512


@checks("extending#a-head-that-sees-example-boundaries:python")
def _(run):
    model = trained_and_loaded(run.task, [Example(["a", "cat", "naps"], label=["O", "B-PER", "I-PER"])] * 40)
    assert list(map(len, model.predict("own", [["a", "cat"], ["it"]]))) == [2, 1]
    rows, boundaries = torch.randn(3, 32), eb.heads.Boundaries(torch.tensor([0, 0, 1]), 2)
    changed = model.head("own")(rows, boundaries) != model.head("own")(rows * torch.tensor([[2], [1], [1]]), boundaries)
    assert changed.any(1).tolist() == [True, True, False]
    model.export_onnx("served")
    assert eb.ExportedModel.from_pretrained("served").predict("own", ["a cat"]) == model.predict("own", ["a cat"])


@checks("extending#a-kind-of-task:python")
def _(run):
    examples = rated_pairs(40)
    model = trained_and_loaded(run.task, examples)
    counts = model.predict("own", examples)
    assert all(type(count) is int and count >= 0 for count in counts)
    right = sum(count == example.label for count, example in zip(counts, examples, strict=True))
    assert model.evaluate("own", examples) == {"exact": right / 40}


@checks("extending#a-strategy:python")
def _(run):
    assert run.strategy.state_dict()["team"] > 0
    assert not eb.MultiTaskModel.from_pretrained("model").untrained
    run.strategy.reset()
    weights = run.strategy.weigh(["a", "b"], torch.tensor([[4.0, 1], [1, 16]]), torch.ones(2))
    assert weights.tolist() == pytest.approx([1 / 2, 1 / 4])


@checks("models#:python")
def _(run):
    [probabilities] = ast.literal_eval(run.printed)
    assert list(probabilities) == TEAMS
    assert sum(probabilities.values()) == pytest.approx(1)
    assert run.model.predict("team", ["Where is my parcel?"], probabilities=True) == [
        pytest.approx(probabilities, abs=0.02)
    ]
    assert 1 <= run.model.predict("stars", ["a cat"])[0] <= 5


@checks("models#get-embeddings:python")
def _(run):
    assert (run.vectors.shape, run.vectors.dtype) == ((3, 32), np.float32)
    assert not np.allclose(run.vectors, run.encoder.embed(run.texts), atol=0.01)
    assert np.asarray(run.standardised).mean(0) == pytest.approx(np.zeros(32), abs=1e-3)
    assert run.found.layers.shape == (3, len(run.found.tokens), 32)
    assert tuple(run.found.offsets[run.found.tokens.index("cat")]) == (2, 5)


@checks("own-data#:python")
def _(run):
    answers = ast.literal_eval(run.printed)
    assert answers in [{"team": [team], "stars": [stars]} for team in TEAMS for stars in (1, 2, 3)]
    assert eb.MultiTaskModel.from_pretrained("model").predict_all(["My parcel is late."]) == answers
    assert any(note.startswith("team: classification") for note in run.model.report.notes)
    assert "shipping" in Path("model/report.html").read_text("utf-8")


@checks("trusting#find-wrong-labels:python")
def _(run):
    assert "of 30 labels look wrong" in run.printed and "suggested" in Path("suspects.csv").read_text("utf-8-sig")


@checks("retrieval#:python")
def _(run):
    assert run.passages.shape == (2, 32) and run.best in (0, 1) and set(run.answers) == {"team", "search"}
    assert np.allclose(run.answers["search"], run.query, atol=0.02)


@checks("growing#:python")
def _(run):
    assert list(run.model.tasks) == ["team", "stars"]
    assert not run.model.untrained
    assert run.after == run.before


@checks("reading-data#named-data-sets:python")
def _(run):
    assert list(run.similarity.train) == [*run.sts.train, *run.snli.train]
    assert list(run.similarity.dev) == list(run.sts.dev)


@checks("serving#:python")
def _(run):
    assert run.model.encoder.precision == "int8"
    assert ast.literal_eval(run.printed) in [{"team": [team]} for team in TEAMS]
    [command] = (block for block in BLOCKS if block.name == "serving#export-to-onnx:sh")
    for line in command.code.splitlines():
        run_line(line, None)
    table = pandas.read_csv("answers.csv")
    assert list(table.team_prediction) == run.model.predict("team", table.body)


@checks("distilling#:python")
def _(run):
    assert len(run.small.encoder.layers) < len(run.teacher.encoder.layers) and "Texts a second" in run.printed
    assert eb.MultiTaskModel.from_pretrained("small").tasks["team"].labels == tuple(TEAMS)


@checks("tasks#:python")
def _(run):
    kinds = [eb.Tagging, eb.QuestionAnswering, eb.MultiLabel, eb.MaskedLM]
    assert list(map(type, run.model.tasks.values())) == kinds
    assert len(run.tags) == 2
    assert set(run.tags) <= {"B-PER", "I-PER", "O"}
    assert all(entity["label"] == "PER" for entity in run.entities)
    assert run.span["text"]
    assert all("Bo Chen runs."[each["start"] : each["end"]] == each["text"] for each in [run.span, *run.entities])
    assert len(run.guesses) == 3
    assert 0 < sum(run.guesses.values()) <= 1


@checks("tasks#pre-training-and-domain-adaptation:python")
def _(run):
    assert (len(run.encoder.layers), run.encoder.width) == (2, 128)
    assert run.encoder.tokenizer.vocab_size == run.tokenizer.vocab_size <= 8000
    trained = eb.MultiTaskModel.from_pretrained("adapted")
    again = eb.MultiTaskModel(run.encoder, dict(trained.tasks), seed=1)
    assert same_weights(snapshot(again.heads), snapshot(trained.heads))


@checks("training#:python")
def _(run):
    assert run.report is run.model.report
    assert (len(run.report.history), run.report.tasks["team"].drawn) == (3, 3 * 20)
    entries = map(json.loads, Path("log.jsonl").read_text().splitlines())
    logged = [entry["step"] for entry in entries if entry["kind"] == "evaluation"]
    assert logged == [evaluation.step for evaluation in run.report.history]


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.name in CHECKS], ids=lambda block: block.name)
def test_a_block_does_what_the_manual_says(block, capsys, monkeypatch):
    monkeypatch.setattr("extrabert.auto.plan.MIN_STEPS", 1)
    monkeypatch.setattr("extrabert.auto.recipe._MIN_STEPS", 1)
    workbook = openpyxl.Workbook()
    for row in [("review", "rating"), *((e.text, e.label + 1) for e in rated_pairs(20))]:
        workbook.active.append(row)
    workbook.save("ratings.xlsx")
    write_csv(Path("new.csv"), [("body", "review"), ("a fine cat", "a dull dog")])
    CHECKS[block.name](run_block(block, capsys, monkeypatch))


TUTORIAL = [
    f"tutorial#{section}:{language}"
    for section in ("get-some-data", "train", "test", "predict", "use-it-from-python")
    for language in ("python" if "python" in section else "sh", "text")
]


def test_the_tutorial_prints_what_it_shows(capsys, monkeypatch, caplog):
    """The tiny encoder learns nothing here. So a score may be any score, and an answer any label of its task."""
    Path("extrabert").symlink_to(ROOT / "extrabert")
    blocks = [block for block in BLOCKS if block.name in TUTORIAL]
    assert [block.name for block in blocks] == TUTORIAL
    for block, shown in zip(blocks[::2], blocks[1::2], strict=True):
        printed = run_block(block, capsys, monkeypatch).printed
        pattern = re.escape(shown.code)
        if block.section == "train":
            printed = "".join(f"{message}\n" for message in caplog.messages)
            assert Path("model/report.html").exists()
        elif block.section != "get-some-data":
            pattern = re.sub(r"\b[01](\\\.\d+)?\b", lambda _: r" *-?[01](\.\d+)?", pattern)
            for labels in ("negative|positive", "same|different"):
                pattern = re.sub(labels, f"({labels})", pattern)
        assert re.search(pattern, printed), printed


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.name in NOT_RUN], ids=lambda block: block.name)
def test_a_command_that_is_not_run_names_real_scripts_and_flags(block):
    for command in re.split(r"\n|&&", block.code.replace("\\\n", " ")):
        words = shlex.split(command, comments=True)
        if "extrabert" in words:
            name, *arguments = words[words.index("extrabert") + 1 :]
            main.commands[name].make_context(name, arguments)
        elif words[:1] == ["python"]:
            script = ROOT / words[1]
            source = script.read_text("utf-8")
            for module in re.findall(r"^(?:from|import) (\w+)", source, re.M):
                source += "".join(path.read_text("utf-8") for path in script.parent.glob(f"{module}.py"))
            assert [word for word in words if word.startswith("--") and f'"{word}"' not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_resolve(page):
    for path, fragment in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if fragment:
            assert fragment in map(anchor, re.findall(r"^#+ (.*)", prose_of(target), re.M)), f"{path}#{fragment}"
    for path in re.findall(r"[` ](\w+/[\w/]+\.py)\b", prose_of(page)):
        assert (ROOT / path).exists() or (ROOT / "extrabert" / path).exists(), path


def test_the_index_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose_of(ROOT / "README.md"), re.M)
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "extrabert").rglob("*.py"))
    strings = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    messages = re.findall(r"^\| `([^`]+)` \|", prose_of(ROOT / "docs/troubleshooting.md"), re.M)
    assert len(messages) > 20
    assert [part for message in messages for part in message.split(" … ") if part not in strings] == []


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
    monkeypatch.setattr("extrabert.auto.recipe._MIN_STEPS", 1)
    for part in ("train", "test"):
        put(f"banking77/{part}.csv", Path("tickets.csv").read_text())
    assert re.search(r"overall, against plain +defaults", example("other_data.py", "."))


def test_domains(example):
    assert "Standardised: the three largest" in example("domains.py", "tickets.csv", "ratings.csv")
    assert Path("domains.png").stat().st_size > 10_000
