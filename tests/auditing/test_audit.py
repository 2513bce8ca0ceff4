import csv
import json
import random
from dataclasses import replace

import extrabert as eb
from extrabert.data import Example
from tests.cli.test_cli import cli, write_csv
from tests.support import SMALL, moods, tagged, topics


def test_flipped_labels_come_first(real_data, from_hub):
    rows = [
        e for e in eb.data.read(real_data / "banking77/train.csv") if e.label.startswith(("card_a", "e", "ag", "vi"))
    ]
    chooser, labels = random.Random(0), sorted({e.label for e in rows})
    flipped = set(chooser.sample(range(len(rows)), len(rows) // 20))
    for at in flipped:
        rows[at] = replace(rows[at], label=chooser.choice([label for label in labels if label != rows[at].label]))
    worst = eb.audit({"x": rows}, from_hub(SMALL), progress=False)["x"][:30]
    assert sum(row.index in flipped for row in worst) >= 27
    assert all((row.text, row.label) == (rows[row.index].text, rows[row.index].label) for row in worst)


def test_each_kind_has_its_suspects(from_hub):
    sizes = [Example(e.text, label=10.0 * (e.label == "good") + at % 7 / 10) for at, e in enumerate(moods(300))]
    sizes[10], several = replace(sizes[10], label=10.0), topics(300)
    several.append(Example("the film was a film", label=["film", "dog"]))
    words = [*tagged(30), Example(["fine", "cat"], label=["B-good", "O"]), Example(["Fine", "cat"], label=["O", "O"])]
    found = eb.audit({"size": sizes, "topics": several, "tags": words}, from_hub(SMALL), progress=False)
    assert (found["size"][0].index, found["size"][0].suggested < 3) == (10, True)
    assert (found["topics"][0].index, found["topics"][0].suggested) == (300, ["film"])
    assert [(row.index, row.suggested) for row in found["tags"]] == [(30, ["O", "O"]), (31, ["B-good", "O"])]


def test_the_command_writes_a_table_with_lines(from_hub, tmp_path):
    rows = [
        ("", "good"),
        *((e.text, e.label) for e in moods(200)),
        ("=it is lovely", "good"),
        ("=It is  lovely", "bad"),
    ]
    write_csv(tmp_path / "moods.csv", [("text", "label"), *rows])
    options = "--encoder", from_hub(SMALL), "--out", tmp_path / "suspects.csv", "--json"
    shown = json.loads(cli("audit", tmp_path / "moods.csv", *options).stdout)["moods"]
    with (tmp_path / "suspects.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    assert [row["line"] for row in table] == [str(row["line"]) for row in shown]
    expected = {
        "line": "204",
        "text": "'=It is  lovely",
        "suggested": "good",
        "reason": "the same text has another label",
    }
    assert expected.items() < table[0].items()
    assert table[0]["file"].endswith("moods.csv")
