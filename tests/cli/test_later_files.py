"""What a trained model does with the files that come after training."""

import json
import os
import signal
import subprocess

import pytest

import extrabert as eb
from tests.cli.test_cli import COMMAND, cli, write_csv
from tests.support import ROOT, moods, run_python

LONG = "the cat naps " * 40


@pytest.fixture
def saved(make_model, tmp_path):
    make_model({"настроение": eb.Classification(["плохо", "хорошо"])}).save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_a_task_remembers_which_labels_mean_none(tiny, tmp_path):
    rows = [(e.text, at % 7 / 2) for at, e in enumerate(moods(60))]
    clean = write_csv(tmp_path / "clean.csv", [("text", "score"), *rows])
    marked = write_csv(tmp_path / "stars.csv", [("text", "score"), *rows, ("cat", 999), ("dog", 999)])
    cli("train", marked, "--missing", 999, "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "m")
    expected, actual = (json.loads(cli("evaluate", tmp_path / "m", file, "--json").stdout) for file in (clean, marked))
    assert actual == expected
    model = eb.MultiTaskModel.from_pretrained(tmp_path / "m")
    assert model.evaluate("stars", eb.data.read(marked)) == expected["tasks"]["stars"]
    eb.train({"stars": eb.data.read(marked)}, model, max_steps=1, progress=False)
    assert model.evaluate("stars", eb.data.read(marked))["mean_error"] < 3


@pytest.mark.parametrize("column", ["urgent", "archived"])
def test_a_task_is_not_scored_against_another_column(column, tiny, tmp_path):
    def table(name):
        return write_csv(
            tmp_path / f"{name}.csv", [("text", name), *((e.text, at % 2) for at, e in enumerate(moods(20)))]
        )

    cli("train", table("fraud"), table("urgent"), "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "m")
    command = ["evaluate", tmp_path / "m", table(column), "--task", "fraud"]
    assert "trained on the column 'fraud'" in cli(*command, status=1).stderr
    assert "fraud" in cli(*command, "--label", column).stdout
    with pytest.raises(eb.InputError, match="trained on the column 'fraud'"):
        eb.MultiTaskModel.from_pretrained(tmp_path / "m").evaluate("fraud", eb.data.read(table(column)))


def test_texts_past_the_window_are_counted_and_the_device_is_named(saved, tmp_path, caplog):
    file = write_csv(tmp_path / "a.csv", [("text", "label"), *((t, "плохо") for t in [LONG, "cat"] * 600)])
    for command in ("predict", "evaluate"):
        said = cli(command, saved, file).stderr
        assert said.count("600 of 1,200 texts were longer than 64 tokens") == 1 and "Running on " in said
    caplog.clear()
    model = eb.MultiTaskModel.from_pretrained(saved)
    model.predict_all([LONG, "cat"]), model.encoder.embed([LONG, "cat"]), model.predict_all(["cat"])
    assert caplog.text.count("1 of 2 texts were longer") == len(caplog.records) == 2


def test_fields_of_json_lines_pass_through_unchanged(saved):
    lines = [
        '{"text": "cat", "sum": 12345678901234567.89, "far": [1e400, {"x": 1.50}], "gap": NaN}',
        '{"Sum": 1E2, "TEXT": "dog"}',
    ]
    written = cli("predict", saved, input="\n".join(lines)).stdout.splitlines()
    assert [line[: len(given) - 1] for line, given in zip(written, lines, strict=True)] == [line[:-1] for line in lines]


def test_any_script_prints_to_a_pipe_in_a_western_code_page(saved):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "inspect", saved], env=environment, cwd=ROOT, capture_output=True, timeout=200)
    assert done.returncode == 0 and "хорошо" in done.stdout.decode()


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such name")
def test_escape_codes_in_a_files_name_are_printed_as_text(tiny, tmp_path):
    file = write_csv(tmp_path / "a\x1b]0;title\x07.csv", [("body", "mood"), *((e.text, e.label) for e in moods(40))])
    result = cli("train", file, "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "m", color=True)
    assert "\x1b]" not in result.output and "\\x1b]0;title" in result.stderr and "Running on " in result.stderr


KILLED = """
    import os, pathlib, signal, sys
    from extrabert.cli import main
    replace = pathlib.Path.replace
    def die_before_the_last_step(path, target):
        if pathlib.Path(target).name in ("answers.csv", "onnx_tasks.json"):
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(path, target)
    pathlib.Path.replace = die_before_the_last_step
    main(sys.argv[1:])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("command", ["predict", "export"])
def test_the_run_after_a_killed_one_cleans_up_and_works(command, saved, tmp_path):
    out, file = tmp_path / "out", write_csv(tmp_path / "new.csv", [("text",), ("a private text",)])
    out.mkdir()
    arguments = [command, saved, *([file, "--out", out / "answers.csv"] if command == "predict" else ["--out", out])]
    with pytest.raises(AssertionError):
        run_python(KILLED, *arguments)
    assert list(out.glob(".*"))
    cli(*arguments)
    assert list(out.iterdir()) and not list(out.glob(".*"))


def test_a_column_with_another_tasks_name_is_that_tasks(make_model, tmp_path):
    model = make_model(dict.fromkeys(["fraud", "urgent"], eb.Classification(["no", "yes"])))
    model.columns = {name: {"text": "text", "label": "label"} for name in model.tasks}
    with pytest.raises(eb.InputError, match="that of 'urgent'"):
        model.evaluate("fraud", eb.data.read([{"text": "cat", "urgent": "yes"}]))
