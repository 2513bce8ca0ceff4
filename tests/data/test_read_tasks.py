"""One table, several label columns."""

import random

import pandas as pd
import polars as pl
import pytest

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import read, read_tasks
from extrabert.data.example import unknown_labels

TICKETS = """subject,body,team,stars,tags,late,broken,split
Slow,The van never came,shipping,1.5,"late, lost",1,0,train
,I was charged twice,billing,,lost,0,,train
Lid,It arrived in pieces,,3.5,"late, odd",,1,dev
Thanks,All is well now,billing,5,late,,,Test
Hello,Who is in charge,shipping,4,odd,0,0,train
"""


@pytest.fixture
def tickets(tmp_path):
    (tmp_path / "tickets.csv").write_text(TICKETS)
    return tmp_path / "tickets.csv"


def labels(examples):
    return [example.label for example in examples]


@pytest.mark.parametrize("load", [str, pd.read_csv, pl.read_csv])
def test_each_column_is_a_task_of_its_own_kind(load, tickets):
    wanted = {"team": "team", "stars": "stars", "tags": "tags", "faults": ["late", "broken"]}
    data = read_tasks(load(tickets), text=["subject", "body"], label=wanted, split=False)
    kinds = [type(detect_task(splits.train, **splits.train.task)) for splits in data.values()]
    assert kinds == [eb.Classification, eb.Regression, eb.MultiLabel, eb.MultiLabel]
    assert [example.text for example in data["tags"].train[:2]] == ["Slow\nThe van never came", "I was charged twice"]
    assert labels(data["stars"].train) == [1.5, 3.5, 5, 4] and labels(data["faults"].train) == [
        ["late"],
        [],
        ["broken"],
        [],
    ]
    assert list(map(unknown_labels, labels(data["faults"].train))) == [(), ("broken",), ("late",), ()]
    assert [splits.train.skipped for splits in data.values()] == [1, 1, 0, 1]
    assert "for 'team', left out 1 row with no label" in data["team"].train.notes[1]
    assert any("2 blank(s)" in note for note in data["faults"].train.notes)


def test_random_tables_give_what_reading_each_column_alone_gives():
    for seed in range(30):
        rng = random.Random(seed)
        values = {"a": ["x", "y", "X "], "b": [1, 2.5, "N/A"], "c": [True, False], "d": [["p"], ["p", "q"], []]}
        rows = [
            {"text": rng.choice(["", f"text {at}", f"text {at}"])}
            | {k: rng.choice([*v, None]) for k, v in values.items()}
            for at in range(80)
        ]
        for name, splits in read_tasks(rows, label=list(values)).items():
            alone = read(rows, label=name)
            assert (splits.train, splits.train.skipped, splits.train.reading) == (alone, alone.skipped, alone.reading)


def test_a_split_column_is_found(tickets):
    splits = read_tasks(tickets, label=["stars"])["stars"]
    assert list(map(labels, (splits.train, splits.dev, splits.test))) == [[1.5, 4], [3.5], [5]]
    everything = read(tickets, label="stars")
    assert len(everything) == 4 and any("read_tasks" in note for note in everything.notes)
    tickets.write_text(TICKETS.replace("Test", "tset"))
    with pytest.raises(eb.InputError, match="line 5: the column 'split' has 'tset'"):
        read_tasks(tickets, label=["stars"])


def test_a_separator_for_all_columns_applies_where_it_occurs(tickets):
    data = read_tasks(tickets, label=["team", "tags"], label_separator=",", labels={"team": ["shipping", "billing"]})
    assert labels(data["team"].train)[0] == "shipping" and labels(data["tags"].train)[0] == ["late", "lost"]
    assert data["team"].train.task["labels"] == ["shipping", "billing"]
    assert [splits.train.reading.label_separator for splits in data.values()] == [None, ","]


def test_a_later_table_is_read_like_the_first(tickets):
    data = read_tasks(tickets, text=["subject", "body"], label={"who": "team", "faults": ["late", "broken"]})
    row = {"late": 0, "broken": 0, "body": "b", "subject": "a", "team": "billing"}
    later = read_tasks([row], like=data)
    assert [(splits.train[0].text, splits.train[0].label) for splits in later.values()] == [
        ("a\nb", "billing"),
        ("a\nb", []),
    ]
    with pytest.raises(eb.InputError, match="lacks 'subject'"):
        read_tasks([{key: value for key, value in row.items() if key != "subject"}], like=data)


@pytest.mark.parametrize(
    ("old", "new", "label", "message"),
    [
        ("", "", ["team", "mood"], r"tickets.csv has no column 'mood' in line 1"),
        ("", "", ["team", "team"], r"tickets.csv: the column 'team' is given twice"),
        ("", "", {"a": ["late", "late"]}, r"tickets.csv: the column 'late' in line 1 is given twice"),
        ("", "", ["team", "body"], r"tickets.csv: the column 'body' in line 1 is given twice, or for two roles"),
        ("stars", "team", ["team"], r"tickets.csv has 2 columns called 'team' in line 1"),
        ("billing", "shipping", ["stars", "team"], r"tickets.csv, line 2: .*label 'shipping' in the column 'team'"),
        (",,1,dev", ",,2,dev", {"a": ["late", "broken"]}, r"tickets.csv, line 4: the column 'broken' has '2'"),
        (",,1,dev", ",,0,dev", {"a": ["late", "broken"]}, r"tickets.csv, line 2: .*label 0 in the column 'broken'"),
        (",0,train", ",,train", {"a": ["late", "broken"]}, r"column 'broken'.*A blank means unknown"),
        ("", "", [["late", "broken"]], "needs a name"),
    ],
)
def test_bad_columns(old, new, label, message, tickets):
    tickets.write_text(TICKETS.replace(old, new))
    with pytest.raises(eb.InputError, match=message):
        read_tasks(tickets, text="body", label=label)


def test_several_possible_labels_are_listed():
    rows = [{"text": f"text {at}", "team": "ab"[at % 2], "priority": at % 3, "day": f"May {at}"} for at in range(12)]
    for reader, options in [(read, {}), (read_tasks, {}), (read_tasks, {"text": "text"})]:
        with pytest.raises(eb.InputError, match=r"read_tasks with label=\['team', 'priority'\]"):
            reader(rows, **options)
    examples = read([row | {"rating": len(row["day"])} for row in rows])
    assert examples.columns["label"] == "rating" and "label=['team', 'priority', 'rating']" in examples.notes[0]


def test_real_tables(real_data):
    scores = read_tasks(real_data / "emobank/emobank.csv", label=["V", "A", "D"])
    frame = pd.read_csv(real_data / "emobank/emobank.csv", keep_default_na=False)
    assert labels(scores["A"].test) == frame.A[frame.split == "test"].tolist() and len(scores["V"].dev) == 1000
    snips = read_tasks(real_data / "snips/test.jsonl.gz", label=["intent", "tags"])
    assert [type(detect_task(splits.train)) for splits in snips.values()] == [eb.Classification, eb.Tagging]
