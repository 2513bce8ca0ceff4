import json

import numpy as np
import pytest

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import Example, Splits
from extrabert.distillation.teaching import TEMPERATURE, taught
from tests.cli.test_cli import cli
from tests.support import (
    BUILT_IN_KINDS,
    EXAMPLES_OF_KIND,
    SMALL,
    AtStep,
    moods,
    rated_pairs,
    same_weights,
    snapshot,
    tagged,
    tickets,
    topics,
    train,
)

QUIET = {"progress": False, "precision": "fp32"}


@pytest.fixture(scope="module")
def teacher(tiny):
    return eb.train({"mood": moods(300)}, tiny, 6, learning_rate=3e-3, **QUIET)


def test_every_task_learns_from_every_text_that_suits_it(make_model):
    data = {"mood": Splits(moods(20), moods(6, 1)), "topics": Splits(topics(10)), "alike": Splits(rated_pairs(8))}
    tasks = {"mood": detect_task(moods(20)), "topics": detect_task(topics(10)), "alike": eb.Regression(0, 2)}
    model = make_model({name: task.fit(data[name].train) for name, task in tasks.items()})
    extra = [Example("a lovely lovely dog"), Example("good", "good"), Example(data["mood"].dev[0].text.upper())]
    lessons = taught(model, data, extra, progress=False)

    singles = {e.text for name in ("mood", "topics") for e in data[name].train} | {extra[0].text}
    assert {e.text for e in lessons["mood"].train} == {e.text for e in lessons["topics"].train} == singles
    assert {e.texts for e in lessons["alike"].train} == {e.texts for e in [*data["alike"].train, extra[1]]}

    def softened(example):
        powers = np.array([*model.predict("mood", [example], probabilities=True)[0].values()]) ** (1 / TEMPERATURE)
        return powers / powers.sum()

    first, *_, last = lessons["mood"].train
    assert first.probabilities == pytest.approx((softened(first) + np.array([1, 0])) / 2, abs=1e-5)
    assert last.probabilities == pytest.approx(softened(last), abs=1e-5)
    true, mixed = data["alike"].train[0], lessons["alike"].train[0]
    assert mixed.label == pytest.approx((true.label + model.predict("alike", [true])[0]) / 2, abs=1e-5)


def test_the_student_is_scored_on_the_teachers_dev_rows_and_saved(teacher, tmp_path):
    before = snapshot(teacher)
    student = eb.distil(teacher, {"mood": moods(300)}, 1, out=tmp_path, learning_rate=3e-3, **QUIET)
    assert same_weights(before, snapshot(teacher))
    assert student.report.teacher.scores == teacher.scores
    assert student.report.tasks["mood"].dev_examples == teacher.report.tasks["mood"].dev_examples
    assert student.scores["mood"]["accuracy"] > 0.9
    assert "Megabytes" in str(student.report)
    assert "Beside the teacher" in (tmp_path / "report.html").read_text()
    loaded = eb.MultiTaskModel.from_pretrained(tmp_path, precision="fp32")
    assert len(loaded.encoder.layers) == 1
    assert loaded.predict("mood", moods(20, 3)) == student.predict("mood", moods(20, 3))


def test_unlabelled_texts_teach_what_a_few_labels_cannot(teacher):
    few, test = {"mood": [e for e in moods(300) if e.text.endswith(("good", "bad"))][:12]}, moods(200, 9)
    alone = eb.distil(teacher, few, SMALL, 2, **QUIET)
    helped = eb.distil(teacher, few, SMALL, 2, unlabelled=[e.text for e in moods(600, 4)], **QUIET)
    assert helped.evaluate("mood", test)["accuracy"] > max(0.9, alone.evaluate("mood", test)["accuracy"])


def test_agreement_is_not_saved_as_accuracy(tiny):
    teacher = eb.train({"mood": moods(60)}, tiny, **QUIET)
    student = eb.distil(teacher, {"mood": moods(60)}, 1, 1, unlabelled=[e.text for e in moods(200, 4)], **QUIET)
    assert student.scores is None
    assert any("only measure agreement" in note for note in student.report.notes)


def test_every_kind_distils_into_another_vocabulary(make_model):
    data = {kind: EXAMPLES_OF_KIND[kind](30) for kind in BUILT_IN_KINDS}
    data["words"] = [Example(e.words, label=[tag[2:] or "plain" for tag in e.label]) for e in tagged(30, 1)]
    teacher = make_model(
        {name: detect_task(rows, name if name in BUILT_IN_KINDS else None) for name, rows in data.items()}
    )
    train(teacher, data)
    dev = {kind: EXAMPLES_OF_KIND[kind](8, 77) for kind in BUILT_IN_KINDS}
    student = eb.distil(teacher, data, SMALL, 1, dev=dev, unlabelled=["it is a cat", ("a", "good dog")], **QUIET)
    assert list(student.tasks) == list(teacher.tasks)
    assert all(task.drawn for task in student.report.tasks.values())
    assert student.report.tasks["tagging"].examples > 60


def test_a_stopped_run_resumes_exactly(teacher, tmp_path):
    def stop():
        raise KeyboardInterrupt

    def run(**options):
        return eb.distil(teacher, {"mood": moods(300)}, 1, 2, unlabelled=["a fine cat"], **QUIET, **options)

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, callbacks=[AtStep(7, stop)], checkpoint_minutes=0)
    assert same_weights(snapshot(run(out=tmp_path, resume=True)), snapshot(run()))


def test_the_command_reads_the_teachers_columns(tiny, tmp_path):
    table, more, lines = tmp_path / "tickets.csv", tmp_path / "inbox.csv", tmp_path / "more.txt"
    tickets(200).assign(split=["train"] * 160 + ["dev"] * 20 + ["test"] * 20).to_csv(table, index=False)
    tickets(50, 1)[["subject", "body"]].to_csv(more, index=False)
    lines.write_text("a cat, a dog, a cat\n\nfine fine fine\n")
    columns = "--text", "subject", "--text", "body", "--label", "mood", "--label", "pets=cat,dog"
    cli("train", table, *columns, "--encoder", tiny, "--epochs", 1, "--out", tmp_path / "model")
    options = "--unlabelled", more, "--unlabelled", lines, "--epochs", 1, "--out", tmp_path / "small", "--json"
    result = json.loads(cli("distil", tmp_path / "model", table, *options).stdout)
    assert {(task["examples"], task["dev_examples"]) for task in result["tasks"].values()} == {(212, 20)}
    assert result["student"]["megabytes"] < result["teacher"]["megabytes"]
    assert set(json.loads(cli("evaluate", tmp_path / "small", table, "--json").stdout)["tasks"]) == {"mood", "pets"}


def test_wrong_uses_name_their_cause(teacher, make_model, tmp_path):
    teacher.save_pretrained(tmp_path)
    data = {"mood": moods(40)}
    for arguments, options, message in [
        ((teacher, data, 2), {}, "Give the student fewer"),
        ((teacher, {"other": moods(40)}), {}, "Unknown task of the teacher"),
        ((make_model(), data), {}, "has not learnt"),
        ((tmp_path, data), {"out": tmp_path, "overwrite": True}, "holds the teacher"),
    ]:
        with pytest.raises(eb.InputError, match=message):
            eb.distil(*arguments, **options, **QUIET)
