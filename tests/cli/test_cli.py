import csv
import io
import json
import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

import extrabert as eb
from extrabert.cli import main
from tests.support import ON_LOOPBACK, ROOT, moods, rated_pairs, run_python

COMMAND = [sys.executable, "-m", "extrabert"]


def cli(*arguments, status=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_csv(folder / "mood.csv", [("body", "feeling"), *((e.text, e.label) for e in moods(200))])
    write_csv(folder / "mood-dev.csv", [("body", "feeling"), *((e.text, e.label) for e in moods(20, 1))])
    rows = [(*e.texts, str(e.label).replace(".", ",")) for e in rated_pairs(100, unit=1.5)]
    write_csv(folder / "stars.csv", [("sentence1", "sentence2", "score"), *rows], delimiter=";")
    return folder


@pytest.fixture(scope="module")
def model(files, tiny):
    options = ["--encoder", tiny, "--epochs", 12, "--learning-rate", 2e-3, "--out", files / "model", "--json"]
    result = cli("train", files / "mood.csv", files / "stars.csv", *options)
    assert json.loads(result.stdout)["scores"]["tasks"]["mood"]["accuracy"] > 0.9
    assert "stars: regression from 0 to 3" in result.stderr
    assert (files / "model/report.html").exists()
    return files / "model"


def test_help_loads_nothing_heavy():
    code = """
        import sys
        from extrabert.cli import main
        for command in ([], *([name] for name in main.commands)):
            main([*command, "--help"], standalone_mode=False)
        print(sorted({"torch", "numpy", "huggingface_hub", "pyarrow"} & set(sys.modules)))
    """
    assert run_python(code).splitlines()[-1] == "[]"


def test_predict_keeps_every_row_and_column_and_disarms_formulas(model, tmp_path):
    texts = ["the film was great", "", '=HYPERLINK("x")', "a, dull\nfilm", "@cat", "the film was great"]
    rows = [("007", text, "-5", "old") for text in texts]
    source = write_csv(tmp_path / "new.csv", [("ref", "text", "+n", "mood_prediction"), *rows])
    cli("predict", model, source, "--out", tmp_path / "out.csv")
    header, *written = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header == ["ref", "text", "'+n", "mood_prediction", "mood_prediction_2", "mood_confidence"]
    inert = ["'" + text if text[:1] in ("=", "@") else text for text in texts]
    assert [row[:4] for row in written] == [["007", text, "-5", "old"] for text in inert]
    expected = eb.MultiTaskModel.from_pretrained(model).predict("mood", texts, confidence=True)
    assert written.pop(1)[4:] == ["", ""] and expected.pop(1)
    assert [(row[4], float(row[5])) for row in written] == [(a, pytest.approx(c, abs=1e-2)) for a, c in expected]
    assert "--overwrite" in cli("predict", model, source, "--out", source, status=1).stderr


def test_a_row_without_text_gets_no_answer_and_a_note(model):
    result = cli("predict", model, "--json", input='{"text": "good"}\n{"text": " ", "n": 1}\n{"n": 2}\n')
    answered = [json.loads(line)["mood_prediction"] is not None for line in result.stdout.splitlines()]
    assert answered == [True, False, False]
    assert "2 row(s) with no text" in result.stderr


def test_an_option_for_one_of_several_files_leads_to_toml(files):
    both = [files / "mood.csv", files / "stars.csv"]
    assert "TOML job" in cli("train", *both, "--sheet", "a", "--sheet", "b", status=2).stderr
    assert "TOML job" in cli("train", *both, "--label", "feeling", status=1).stderr


def test_evaluate_names_a_fault_of_the_file_itself(model, tmp_path):
    (tmp_path / "new.csv").write_text("")
    assert cli("evaluate", model, tmp_path / "new.csv", status=1).stderr.startswith(
        f"Error: {tmp_path}/new.csv is empty"
    )


def test_a_named_label_settles_the_header_under_a_title(tmp_path):
    rows = [
        ("Export of May",),
        (),
        ("No", "What they wrote", "Desk"),
        *((at, e.text, e.label) for at, e in enumerate(moods(9))),
    ]
    assert eb.data.read(write_csv(tmp_path / "a.csv", rows), label="Desk").columns["text"] == "What they wrote"


def test_predict_json_and_plain_lines(model):
    records = [{"text": "=good", "meta": {"a": [1]}, "gap": None}, {"text": "bad"}]
    output = cli("predict", model, input="\n".join(map(json.dumps, records))).stdout
    for record, line in zip(records, output.splitlines(), strict=True):
        assert json.loads(line).keys() - record.keys() == {"mood_prediction", "mood_confidence"}
        assert json.loads(line).items() >= record.items()
    output = cli("predict", model, "--lines", "--json", input="it was good, great\n\nit was bad\n").stdout
    assert [json.loads(line)["text"] for line in output.splitlines()] == ["it was good, great", "", "it was bad"]


def test_predict_on_pairs_writes_the_files_own_decimal_mark(model, files):
    header, first, *_ = csv.reader(io.StringIO(cli("predict", model, files / "stars.csv").stdout), delimiter=";")
    assert header[3:] == ["stars_prediction"] and 0 <= float(first[3].replace(",", ".")) <= 3 and "." not in first[3]


def test_a_bad_row_leaves_an_earlier_output_as_it_was(model, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n" + "1,cat\n" * 1500 + "2,a,b\n")
    (tmp_path / "out.csv").write_text("earlier")
    result = cli("predict", model, tmp_path / "in.csv", "--out", tmp_path / "out.csv", "--overwrite", status=1)
    assert "line 1502" in result.stderr
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_predict_answers_a_pipe_before_it_closes_and_ends_quietly_when_unread(model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "predict", model], cwd=ROOT, bufsize=0, **pipes) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        process.stdin.write(b"text\n" + b"a good film\n" * 2500)
        assert process.stdout.readline().strip() == b"text,mood_prediction,mood_confidence"
        process.stdout.close()
        process.stdin.close()
        assert process.stderr.read() == b""
        watchdog.cancel()


def test_evaluate_does_not_take_a_files_numbers_for_its_own(tiny, tmp_path):
    names, file = ["O", "B-PER"], tmp_path / "tags.jsonl"
    file.write_text('{"tokens": ["cat", "it"], "tags": [1, 0]}\n' * 8)
    cli("train", file, "--labels", "O, B-PER", "--encoder", tiny, "--max-steps", 1, "--out", tmp_path / "m")
    model = eb.MultiTaskModel.from_pretrained(tmp_path / "m")
    assert list(model.tasks["tags"].labels) == names
    assert "order of the file's numbers with --labels" in cli("evaluate", tmp_path / "m", file, status=1).stderr
    scores = json.loads(cli("evaluate", tmp_path / "m", file, "--labels", "B-PER,O", "--json").stdout)
    assert scores["tasks"]["tags"] == model.evaluate("tags", [eb.data.Example(["cat", "it"], label=names)])
    cli("train", file, "--add-to", tmp_path / "m", "--labels", "B-PER,O", "--max-steps", 1, "--out", tmp_path / "n")
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path / "n").tasks["tags"].labels) == names


@pytest.mark.parametrize(
    ("header", "label", "flags", "expected"),
    [("urgent", 1, [], "urgent"), ("urgent", 1, ["--label", "urgent"], "urgent"), ("label", "billing", [], "team")],
)
def test_evaluate_goes_by_the_column_and_then_by_the_labels(header, label, flags, expected, make_model, tmp_path):
    flag = eb.Classification([0, 1])
    model = make_model({"spam": flag, "urgent": flag, "team": eb.Classification(["billing", "shipping"])})
    model.columns = {"spam": {"text": "text", "label": "label"}, "urgent": {"text": "text", "label": "urgent"}}
    model.save_pretrained(tmp_path / "m")
    file = write_csv(tmp_path / "test.csv", [("text", header), ("cat", label)])
    assert list(json.loads(cli("evaluate", tmp_path / "m", file, *flags, "--json").stdout)["tasks"]) == [expected]


def test_an_old_task_keeps_its_columns_and_its_bad_labels(tiny, tmp_path):
    rows = [("text", "summary", "mood"), *((f"about it {n}", e.text, e.label) for n, e in enumerate(moods(40)))]
    file, first, second = write_csv(tmp_path / "mood.csv", rows), tmp_path / "first", tmp_path / "second"
    cli("train", file, "--text", "summary", "--label", "mood", "--encoder", tiny, "--max-steps", 1, "--out", first)
    cli("train", file, "--add-to", first, "--max-steps", 1, "--out", second)
    model = eb.MultiTaskModel.from_pretrained(second)
    assert model.columns["mood"] == {"text": "summary", "label": "mood"}

    model.add_task("language", eb.MaskedLM())
    model.save_pretrained(second)
    test = write_csv(tmp_path / "test.csv", [*rows, ("a", "b", "meh")])
    assert "the label 'meh'" in cli("evaluate", second, test, status=1).stderr


def test_evaluate_finds_each_files_task(model, files, tmp_path):
    other_name = tmp_path / "test.csv"
    other_name.write_text((files / "mood.csv").read_text().replace(",good", ",GOOD"))
    scores = json.loads(cli("evaluate", model, other_name, files / "stars.csv", "--json").stdout)
    loaded = eb.MultiTaskModel.from_pretrained(model)
    assert scores["tasks"]["mood"] == pytest.approx(loaded.evaluate("mood", moods(200)))
    assert list(scores["tasks"]) == ["mood", "stars"]
    other_name.write_text("text,label\ncat,good\ndog,meh\n")
    assert "line 3: the label 'meh'" in cli("evaluate", model, other_name, "--task", "mood", status=1).stderr


def test_inspect(model, files):
    data = json.loads(cli("inspect", files / "mood.csv", "--json").stdout)
    assert (data["examples"], data["labels"]) == (200, [["bad", 100], ["good", 100]])
    assert "stars (pairs): regression from 0 to 3" in cli("inspect", model).stdout


def test_a_toml_file_with_a_users_own_parts(files, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_parts.py").write_text(
        "import extrabert as eb, tests.multitask.custom\n@eb.register_strategy('mine')\nclass Mine(eb.Sum): pass\n"
    )
    job = files / "job.toml"
    job.write_text(
        f"""encoder = '{tiny}'
        epochs = 5
        batch_size = 64
        log = '{tmp_path / "log.jsonl"}'
        strategy = {{ name = "mine", size_exponent = 0 }}
        [tasks.feeling]
        file = "mood.csv"
        dev = "mood-dev.csv"
        labels = ["good", "bad"]
        weight = 2
        head = {{ name = "wide", hidden = 8 }}
        [tasks.count]
        file = "stars.csv"
        kind = "count"
        head = {{ name = "siamese", features = ["u", "v"], top = "linear" }}
        """,
        encoding="utf-8-sig",
    )
    result = cli("train", job, "--import", tmp_path / "my_parts.py", "--epochs", 1, "--out", tmp_path / "m", "--json")
    assert json.loads(result.stdout)["steps"] == 5 and (tmp_path / "log.jsonl").read_text()
    feeling, count = eb.MultiTaskModel.from_pretrained(tmp_path / "m").tasks.values()
    assert (feeling.labels, feeling.weight, feeling.head.hidden) == (("good", "bad"), 2, 8)
    assert (type(count).__name__, count.head.top) == ("Count", eb.heads.Linear())


def test_adding_a_task_to_a_model(model, files, tmp_path):
    (tmp_path / "again.csv").write_text((files / "mood.csv").read_text())
    cli("train", tmp_path / "again.csv", "--add-to", model, "--epochs", 1, "--out", tmp_path / "m")
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path / "m").tasks) == ["mood", "stars", "again"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("epochs = ", "not valid TOML"),
        ("epochs = 1", "[tasks.team]"),
        ("epochs = '3'\n{task}", "epochs must be int"),
        ("epoch = 3\n{task}", "'epochs'"),
        ("strategy = 'nope'\n{task}", "'pcgrad'"),
        ("{task}head = {{ name = 'mlp', deep = 2 }}", "'deep'"),
        ("{task}wieght = 2", "'wieght'"),
        ("{task}weight = 'heavy'", "weight"),
        ("{task}text = 1.5", "text"),
        ("{task}labels = 3", "labels"),
        ("{task}missing = 3.5\nlabel = 'nope'", "no column 'nope'"),
    ],
)
def test_mistakes_in_a_toml_file(files, tmp_path, toml, message):
    (tmp_path / "job.toml").write_text(toml.format(task=f"[tasks.x]\nfile = '{files / 'mood.csv'}'\n"))
    assert message in cli("train", tmp_path / "job.toml", "--out", tmp_path / "m", status=1).stderr


def test_mistakes_on_the_command_line(model, files, tmp_path):
    mood, out = files / "mood.csv", ["--out", tmp_path / "m"]
    assert "absent.csv is missing" in cli("train", "absent.csv", *out, status=1).stderr
    assert "Choose another --out, or --overwrite." in cli("train", mood, "--out", model, status=1).stderr
    assert "Cannot write" in cli("train", mood, "--out", mood / "m", status=1).stderr
    assert "'body', 'feeling'" in cli("train", mood, "--label", "team", *out, status=1).stderr
    assert "takes pairs" in cli("predict", model, mood, "--task", "stars", status=1).stderr
    assert "not a saved extrabert model" in cli("predict", tmp_path, mood, status=1).stderr
    assert "no_such_module" in cli("inspect", mood, "--import", "no_such_module", status=2).stderr
    assert not (tmp_path / "m").exists()


def test_train_under_torchrun(files, tiny, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    arguments = [files / "mood.csv", "--encoder", tiny, "--epochs", "2", "--device", "cpu", "--out", tmp_path, "--json"]
    command = [sys.executable, *torchrun, "-m", "extrabert", "train", *arguments]
    done = subprocess.run(command, env=ON_LOOPBACK, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 12 and done.stderr.count("classification into") == 1
    assert list(eb.MultiTaskModel.from_pretrained(tmp_path).tasks) == ["mood"]


def test_the_demo(from_hub, tmp_path):
    from_hub("sentence-transformers/all-MiniLM-L6-v2")
    result = cli("demo", "--out", tmp_path, "--json")
    scores = json.loads(result.stdout)["scores"]["tasks"]
    assert "toy" in result.stderr
    assert scores["sentiment"]["accuracy"] > 0.7 and scores["similarity"]["pearson"] > 0.7
    assert len(eb.MultiTaskModel.from_pretrained(tmp_path).tasks) == 3
    answers = {
        task: [answer for _, answer in pairs] for task, pairs in json.loads(result.stdout)["predictions"].items()
    }
    assert (answers["sentiment"], answers["paraphrase"]) == (["positive", "negative"], ["same", "different"])
    assert answers["similarity"][0] > 4 and answers["similarity"][1] < 1.5


def test_each_task_reads_the_column_that_it_was_trained_on(tiny, tmp_path):
    rows = [(a.text, b.text, a.label) for a, b in zip(moods(100), moods(101, 1)[1:], strict=True)]
    table = write_csv(tmp_path / "t.csv", [("summary", "description", "team"), *rows])
    options = ["--encoder", tiny, "--epochs", 15, "--learning-rate", 2e-3, "--out", tmp_path / "m"]
    cli("train", table, "--text", "summary", "--label", "team", *options)
    predicted = list(csv.DictReader(io.StringIO(cli("predict", tmp_path / "m", table).stdout)))
    accuracy = sum(row["t_prediction"] == row["team"] for row in predicted) / 100
    assert json.loads(cli("evaluate", tmp_path / "m", table, "--json").stdout)["overall"] == accuracy > 0.9


def test_predict_refuses_to_lose_a_line_or_to_write_nothing(model):
    assert "--lines" in cli("predict", model, input="late parcel\nwhere is my card\n", status=1).stderr
    assert "no rows" in cli("predict", model, input="text,ref\n", status=1).stderr
