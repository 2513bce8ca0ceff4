"""One table with several label columns, from training to the answers' file."""

import datetime
import decimal
import json
import shlex

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

import extrabert as eb
from tests.cli.test_cli import cli
from tests.support import tickets

COLUMNS = ["--text", "subject", "--text", "body", "--label", "mood", "--label", "size", "--label", "animals=cat,dog"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("one") / "tickets.csv"
    tickets(100).assign(split=["train"] * 70 + ["dev"] * 10 + ["test"] * 20).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def model(table, tiny):
    result = cli("train", table, *COLUMNS, "--encoder", tiny, "--epochs", 2, "--out", table.parent / "model", "--json")
    summary = json.loads(result.stdout)
    assert summary["steps"] == 6 and [task["examples"] for task in summary["tasks"].values()] == [70] * 3
    return table.parent / "model"


def scored(*arguments, **options):
    result = cli("evaluate", *arguments, "--json", **options)
    return list(json.loads(result.stdout)["tasks"]), result.stderr


def test_evaluate_scores_every_task_on_the_test_rows(model, table):
    tasks, notes = scored(model, table)
    assert tasks == ["mood", "size", "animals"] and "Scoring animals on 20 examples" in notes
    assert "Scoring mood on 100 examples" in scored(model, table, "--no-split")[1]
    assert scored(model, "-", input=table.read_bytes())[0] == tasks
    assert scored(model, table, "--task", "size", "--task", "mood")[0] == ["size", "mood"]
    renamed = table.read_bytes().replace(b"mood", b"feeling")
    assert scored(model, "-", "--label", "mood=feeling", "--label", "size", input=renamed)[0] == ["mood", "size"]


def test_a_toml_job_gives_the_same_model(model, table, tiny):
    job = table.with_name("job.toml")
    job.write_text(
        f"""file = "tickets.csv"
        text = ["subject", "body"]
        label = {{ mood = "mood", size = "size", animals = ["cat", "dog"] }}
        encoder = '{tiny}'
        epochs = 2
        [tasks.size]
        weight = 1.0
        """
    )
    cli("train", job, "--out", table.with_name("from-toml"))
    for name in ("model.safetensors", "heads.safetensors", "extrabert.json"):
        assert (table.with_name("from-toml") / name).read_bytes() == (model / name).read_bytes()
    job.write_text(job.read_text().replace("[tasks.size]", "[tasks.sise]"))
    assert "'sise'" in cli("train", job, status=1).stderr


def test_the_command_in_the_message_trains_every_column(tiny, tmp_path):
    frame = tickets(40)[["body", "mood", "size", "cat"]].set_axis(["body", "how; it's $(felt)", "a=b", "-x"], axis=1)
    frame.to_csv(tmp_path / "my tickets.csv", index=False)
    for own in ([], ["--text", "body"]):
        options = [*own, "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "model", "--overwrite"]
        message = cli("train", tmp_path / "my tickets.csv", *options, status=1).stderr
        program, *arguments = shlex.split(message.partition("run:\n")[2].splitlines()[0])
        cli(*arguments)
        columns = eb.MultiTaskModel.from_pretrained(tmp_path / "model").columns
        assert program == "extrabert" and [each["label"] for each in columns.values()] == list(frame.columns[1:])


def test_inspect_shows_each_task(table):
    tasks = json.loads(cli("inspect", table, *COLUMNS, "--json").stdout)["tasks"]
    assert [task["task"].split()[0] for task in tasks.values()] == ["classification", "regression", "any"]


def test_a_label_given_twice_is_refused(table):
    assert "twice" in cli("train", table, "--label", "mood", "--label", "mood", status=2).stderr


AWKWARD = ["=1+1", "@SUM(A1)", "007", "http://127.0.0.1/", "<r><t>x</t></r>", "{=A1}", "1e5", " a\nb "]


def test_text_stays_text_in_xlsx_and_parquet(model, tmp_path):
    records = [
        {"subject": text, "body": "a cat", "=n": 2**60, "mixed": [1, "a"][at % 2]} for at, text in enumerate(AWKWARD)
    ]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    for suffix in ("xlsx", "parquet"):
        cli("predict", model, tmp_path / "new.jsonl", "--out", tmp_path / f"out.{suffix}")
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows()
    assert [(row[0].value, row[0].data_type, row[0].hyperlink) for row in rows] == [(t, "s", None) for t in AWKWARD]
    assert (header[2].data_type, rows[0][2].value, rows[0][5].data_type) == ("s", str(2**60), "n")
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict()
    assert (written["subject"], written["=n"][0], written["mixed"][:2]) == (AWKWARD, 2**60, ["1", "a"])
    assert (
        written["mood_prediction"] == [row[4].value for row in rows] and type(written["animals_prediction"][0]) is list
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.jsonl", "out.parquet", "out.xlsx"]


def test_parquet_keeps_its_types(model, tmp_path):
    count = 2500
    columns = {
        "subject": pyarrow.array(["it"] * count).dictionary_encode(),
        "body": ["a cat"] * count,
        "small": pyarrow.array([None] * (count - 1) + [3], pyarrow.int8()),
        "price": [decimal.Decimal("1.10")] * count,
        "time": pyarrow.array([1_700_000_000_123_456_789] * count, pyarrow.timestamp("ns")),
        "day": [datetime.date(2020, 1, 2)] * count,
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "new.parquet")
    for suffix in ("xlsx", "parquet"):
        cli("predict", model, tmp_path / "new.parquet", "--out", tmp_path / f"out.{suffix}")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").select(list(columns)) == pyarrow.table(columns)
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["F2501"].value == datetime.datetime(2020, 1, 2)


def test_a_text_too_long_for_xlsx_is_refused_and_not_cut(model, tmp_path):
    (tmp_path / "new.csv").write_text("subject,body\nit," + "cat " * 9000)
    assert "32,767" in cli("predict", model, tmp_path / "new.csv", "--out", tmp_path / "out.xlsx", status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_a_jobs_options_by_task(table, tiny, tmp_path):
    job = f"file = '{table}'\nlabel = ['subject', 'mood']\ntext = 'body'\nlabels = {{ mood = ['good', 'bad'] }}\n"
    (tmp_path / "job.toml").write_text(job)
    cli("train", tmp_path / "job.toml", "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "model")
    tasks = eb.MultiTaskModel.from_pretrained(tmp_path / "model").tasks
    assert [task.labels for task in tasks.values()] == [("it", "the film"), ("good", "bad")]
