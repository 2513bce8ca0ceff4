"""Files of tagged words, questions, several labels and plain documents, and GLUE."""

import json

import numpy as np
import pandas as pd
import pytest

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import Example, read

CONLL = "-DOCSTART- -X- O\n\nAnn NNP B-PER\n# SYM O\n#tag NN O\n\n\nNA NN O\n\u200b X O\n007 CD B-PER\n"
TAGGED = [
    Example(["Ann", "#", "#tag"], label=["B-PER", "O", "O"]),
    Example(["NA", "\u200b", "007"], label=["O", "O", "B-PER"]),
]
PASSAGE = "  A\xa0cat naps.\n"
QUESTIONS = [
    {"id": "q1", "question": "Who naps?", "answers": [{"text": "cat", "answer_start": 4}]},
    {"id": "q2", "question": "Who runs?", "answers": [], "is_impossible": True},
]


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize("name", ["train.conll", "train.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace(" ", "\t").replace("\n\n\n", "\n\t\n"),
        lambda text: text.replace("\n", "  \r\n").rstrip(),
        lambda text: "# sent_id = 1\n" + text.replace(" ", "   "),
    ],
)
def test_conll_as_people_save_it(name, encoding, change, tmp_path):
    assert read(saved(tmp_path, name, change(CONLL), encoding)) == TAGGED


def test_another_column_of_conll_and_one_without_tags(tmp_path):
    assert read(saved(tmp_path, "a.conll", CONLL), label=1)[0].label == ["NNP", "SYM", "NN"]
    assert read(saved(tmp_path, "a.txt", "Ann\nnaps\n\nOh\n"), format="conll") == [
        Example(["Ann", "naps"]),
        Example(["Oh"]),
    ]


def test_a_word_without_its_tag_is_kept_and_counted(tmp_path):
    examples = read(saved(tmp_path, "a.conll", CONLL.replace("#tag NN O", "#tag NN")))
    assert [tag for example in examples for tag in example.label].count(None) == 1
    assert [e.words for e in examples] == [e.words for e in read(saved(tmp_path, "b.conll", CONLL))]
    assert "1 line(s) lack the usual 3 fields, first line 5" in examples.notes[0]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", None])
def test_the_hubs_layouts(suffix, tmp_path):
    def through(records, **options):
        frame = pd.DataFrame(records)
        if suffix is None:
            return read(frame, **options)
        path = tmp_path / f"data{suffix}"
        frame.to_parquet(path) if suffix == ".parquet" else frame.to_json(path, orient="records", lines=True)
        return read(path, **options)

    rows = [{"tokens": e.words, "pos_tags": [1, 2, 3], "ner_tags": [int(t != "O") for t in e.label]} for e in TAGGED]
    assert through(rows, labels=["O", "B-PER"]) == TAGGED
    assert through(rows)[0].label == [1, 0, 0]
    answers = [{"text": ["cat"], "answer_start": [4]}, {"text": [], "answer_start": []}]
    rows = [{**q, "title": "Cats", "context": PASSAGE, "answers": a} for q, a in zip(QUESTIONS, answers, strict=True)]
    assert through(rows) == [Example(row["question"], PASSAGE, row["answers"], row["id"]) for row in rows]


def test_squad_keeps_its_passages_exact_and_names_its_questions(tmp_path):
    document = {"version": "2.0", "data": [{"title": "Cats", "paragraphs": [{"context": PASSAGE, "qas": QUESTIONS}]}]}
    examples = read(saved(tmp_path, "dev.json", json.dumps(document, indent=1)))
    assert examples == [Example(q["question"], PASSAGE, q["answers"], q["id"]) for q in QUESTIONS]
    assert examples[1].origin.endswith("dev.json, question 2 (id q2)")
    with pytest.raises(eb.InputError, match="article 1: not in SQuAD's layout"):
        read(saved(tmp_path, "dev.json", json.dumps(document).replace('"context"', '"passage"')))


def test_questions_in_a_spreadsheet(tmp_path):
    examples = read(
        saved(tmp_path, "qa.csv", "question,context,answer\nWho?,A cat naps.,cat\nWhy?,A cat naps.,\nTotal,,")
    )
    assert [e.label for e in examples] == ["cat", ""] and examples.task == {"kind": "question_answering"}


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", 'text,labels\nx,"Red, blue"\ny,\nz,red\nw,red\n', {"label_separator": ","}),
        ("a.csv", "text,labels\nx,\"['red', 'blue']\"\ny,[]\nz,['red']\nw,['red']\n", {}),
        (
            "a.tsv",
            "x\t0,1\ny\t\nz\t0\nw\t0\n",
            {"text": 0, "label": 1, "label_separator": ",", "labels": ["red", "blue"]},
        ),
        ("a.json", json.dumps({"text": list("xyzwv"), "labels": [["red", "blue"], [], ["red"], ["red"], None]}), {}),
    ],
)
def test_several_labels(name, text, options, tmp_path):
    assert [e.label for e in read(saved(tmp_path, name, text), **options)] == [["red", "blue"], [], ["red"], ["red"]]


def test_joined_labels_are_lists_unless_they_are_rare(tmp_path):
    rows = "text,label\nx,red|blue\ny,red\nz,blue\nw,\n"
    lists = read(saved(tmp_path, "a.csv", rows))
    assert [example.label for example in lists] == [["red", "blue"], ["red"], ["blue"], []]
    assert lists.reading.label_separator == "|" and "as several labels" in lists.notes[0]
    assert read(tmp_path / "a.csv", label_separator="")[0].label == "red|blue"
    assert "took 'red|blue' as one label" in read(saved(tmp_path, "b.csv", rows + "y,red\n" * 30)).notes[1]


@pytest.mark.parametrize("labels", [["1,5", "1", "5", "2,5", "2"], ["Paris, France", "Lyon, France", "France"]])
def test_commas_that_list_nothing(labels):
    examples = read([{"text": f"text {at}", "label": label} for at, label in enumerate(labels)])
    assert not any(isinstance(example.label, list) for example in examples)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\n\nOne, two.\nThree.\r\n \r\n\r\nFour.\n\n", ["One, two.\nThree.", "Four."]),
        ("\nOne, two.\nFour.\n\n", ["One, two.", "Four."]),
        (
            " \n = A = \n \n One .\n \n = = B = = \n \n Two .\n \n = C = \n \n Three .\n",
            ["One .\n\n = = B = =\n\n Two .", "Three ."],
        ),
    ],
)
def test_documents(text, expected, tmp_path):
    examples = read(saved(tmp_path, "notes.txt", text), label=False)
    assert [example.text for example in examples] == expected and examples.task == {"kind": "masked_lm"}


@pytest.mark.parametrize(
    ("file", "options", "count", "words"),
    [
        ("wnut17/wnut17train.conll", {}, 3394, 62730),
        ("wnut17/emerging.dev.conll", {}, 1009, 15733),
        ("wnut17/emerging.test.annotated", {}, 1287, 23394),
        ("ud_ewt/en_ewt-ud-dev.conllu.gz", {}, 2001, None),
        ("ud_ewt/en_ewt-ud-test.conllu.gz", {}, 2077, None),
        ("squad/dev-v1.1.json.gz", {}, 10570, 0),
        ("squad/dev-v2.0-half.json.gz", {}, 6078, 0),
        ("wikitext2/wiki.test.raw.gz", {"format": "documents"}, 60, 0),
        ("goemotions/dev.tsv", {"text": 0, "label": 1, "label_separator": ","}, 5426, 0),
    ],
)
def test_real_files(file, options, count, words, real_data):
    examples = read(real_data / file, **options)
    assert len(examples) == count and words in (None, sum(len(example.words) for example in examples))
    task = detect_task(examples, **examples.task)
    for example in examples:
        task.check(example, "train")
    if "ud_ewt" in file:
        assert len(task.labels) == 17
    if "goemotions" in file:
        assert len(task.labels) == 28 and sum(len(example.label) > 1 for example in examples) == 878


@pytest.mark.parametrize(
    ("name", "sizes", "metric"),
    [
        ("cola", (8551, 1043), "matthews"),
        ("SST-2", (67349, 872), "accuracy"),
        ("mrpc", (3667, 408), "f1"),
        ("qqp", (2000, 7600), "f1"),
        ("stsb", (5749, 1500), "pearson"),
        ("mnli", (3000, 9815), "accuracy"),
        ("qnli", (0, 5463), "accuracy"),
        ("rte", (2490, 277), "accuracy"),
        ("wnli", (635, 71), "accuracy"),
    ],
)
def test_glue(name, sizes, metric, real_data):
    splits = eb.data.glue(name, real_data / "glue")
    assert (len(splits.train), len(splits.dev)) == sizes and splits.task["metric"] == metric
    assert {example.is_pair for example in splits.dev} == {name not in ("cola", "SST-2")}
    assert not splits.labels or {example.label for example in splits.dev} == set(splits.labels)


@pytest.mark.parametrize(
    ("name", "columns", "suffix", "second_label"),
    [
        ("cola", ["sentence"], "", "acceptable"),
        ("mrpc", ["sentence1", "sentence2"], "", "equivalent"),
        ("mnli", ["premise", "hypothesis"], "_matched", "neutral"),
        ("qnli", ["question", "sentence"], "", "not_entailment"),
    ],
)
def test_glue_in_the_hubs_layout(name, columns, suffix, second_label, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    for split, labels in [("train", [0, 1]), (f"validation{suffix}", [1, 0]), (f"test{suffix}", [-1, -1])]:
        frame = pd.DataFrame({**{column: [f"a {column}", "b"] for column in columns}, "label": labels, "idx": [0, 1]})
        frame.to_parquet(tmp_path / name / f"{split}-00000-of-00001.parquet")
    monkeypatch.setattr("extrabert.hub.download", lambda *arguments, **options: tmp_path)
    splits = eb.data.glue(name)
    assert (splits.dev[0].texts, splits.dev[0].label) == (tuple(f"a {column}" for column in columns), second_label)
    assert [example.label for example in splits.test] == [None, None]


@pytest.mark.parametrize("as_arrays", [False, True])
def test_lists_as_pandas_writes_them(as_arrays, tmp_path):
    wrap = np.array if as_arrays else list
    pd.DataFrame([{"tokens": wrap(e.words), "tags": wrap(e.label)} for e in TAGGED]).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv") == TAGGED
    pd.DataFrame({"text": ["x", "y"], "labels": [wrap([3, 27]), wrap([3])]}).to_csv(tmp_path / "b.csv")
    assert [example.label for example in read(tmp_path / "b.csv")] == [[3, 27], [3]]


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ({"text": "a b", "tokens": ["a", "b"], "tags": ["O", "O"], "label": "x"}, {}, Example("a b", label="x")),
        (
            {"text": "a b", "tokens": ["a", "b"], "tags": ["O", "O"], "k": "x"},
            {"label": "k"},
            Example("a b", label="x"),
        ),
        ({"tokens": ["a", "b"], "label": "x"}, {}, Example(["a", "b"], label="x")),
        ({"question": "q", "context": "c", "answer": "c", "label": "x"}, {"text": "question"}, Example("q", label="x")),
        ({"text": "a", "label": "[0, 10]"}, {}, Example("a", label="[0, 10]")),
        ({"question": "q", "context": " c"}, {"label": False}, Example("q", " c")),
        ({"question": "q", "context": "[1]", "answer": "[1]"}, {}, Example("q", "[1]", "[1]")),
        (
            {"question": "q", "context": "c c", "answer": "c", "answer_start": 2},
            {},
            Example("q", "c c", [{"text": "c", "answer_start": 2}]),
        ),
    ],
)
def test_a_layout_applies_only_where_it_is_plain(row, options, expected):
    assert read([row], **options) == [expected]


def test_what_only_looks_like_conll_or_prose(tmp_path):
    assert read(saved(tmp_path, "a.conll", "# newdoc\n1 Ann B-PER\n2 naps O\n\n1 Oh O\n"))[0].words == ["Ann", "naps"]
    with pytest.raises(eb.InputError, match="may have no header"):
        read(saved(tmp_path, "b.tsv", "It is late\tS-1\nIt is broken\tL-1\nIt is lost\tS-1\n"))
    table = saved(tmp_path, "c.txt", "nr\tbeschreibung\n1\tDas ist gut\n2\tDas ist schlecht\n")
    assert [example.text for example in read(table, label=False)] == ["Das ist gut", "Das ist schlecht"]


def test_a_named_format_leaves_files_that_show_their_own_alone(tmp_path):
    assert read(saved(tmp_path, "a.conll", CONLL), format="documents") == TAGGED
    assert read(saved(tmp_path, "b.csv", "text,label\nx,y\n"), format="documents") == [Example("x", label="y")]


@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("names", [["toxic", "insult", "threat"], [7, 8, 9]])
def test_rows_of_marks_are_named_by_place(kind, names):
    rows = [{"text": "x", "labels": list(map(kind, marks))} for marks in ([0, 0, 1], [1, 1, 0], [0, 0, 0])]
    assert [example.label for example in read(rows, labels=names)] == [names[2:], names[:2], []]
    with pytest.raises(eb.InputError, match="row 0: it has 3 marks for 2 labels"):
        read(rows, labels=names[:2])


def test_a_set_of_names_gives_no_meaning_to_numbers():
    with pytest.raises(eb.InputError, match="row 0: its labels are numbers"):
        read([{"tokens": ["Ann"], "tags": [1]}], labels={"O", "B-PER"})


def test_entity_tags_in_the_wrong_case_are_mended_and_other_strays_named(tmp_path):
    typed = read(saved(tmp_path, "a.conll", CONLL * 2 + "\nBo NNP b-Per\nnaps VB o\n"))
    assert typed[-1].label == ["B-PER", "O"]
    typed = read(saved(tmp_path, "a.conll", CONLL + "\nnaps VB 0\n"))
    with pytest.raises(eb.InputError, match=r"a.conll, line 12 has the tag '0'"):
        eb.Tagging.from_examples(typed)
    assert read([{"tokens": ["a", "b"], "tags": ["Ns", "NS"]}])[0].label == ["Ns", "NS"]


@pytest.mark.parametrize("hidden", [[], {"text": [], "answer_start": []}])
def test_questions_that_all_lack_answers_have_no_labels_unless_they_say_so(hidden):
    row = {"question": "Who?", "context": "A cat naps.", "answers": hidden}
    assert read([row])[0].label is None and read([row | {"is_impossible": False}])[0].label is None
    assert read([row | {"is_impossible": True}])[0].label == hidden


def test_the_hubs_questions_saved_as_csv(tmp_path):
    passage = "Hi.\r\nAnn lives\r\nin Paris."
    answers = [{"text": ["Paris"], "answer_start": [passage.index("Paris")]}, {"text": [], "answer_start": []}]
    pd.DataFrame({"question": "Where?", "context": passage, "answers": answers}).to_parquet(tmp_path / "a.parquet")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv")
    examples = read(tmp_path / "a.csv")
    assert [example.label["text"] for example in examples] == [["Paris"], []]
    [(start, end)] = eb.QuestionAnswering()._places(examples[0])
    assert examples[0].text_pair[start:end] == "Paris"


def test_a_row_of_several_labels_without_text_is_left_out(tmp_path):
    examples = read(saved(tmp_path, "a.csv", 'text,labels\n,"red,blue"\nx,red\n'), label_separator=",")
    assert examples == [Example("x", label=["red"])] and examples.skipped == 1 and "no text" in examples.notes[-1]


def test_labels_on_lines_of_their_own_in_a_cell():
    assert read([{"text": "x", "label": "sadness\nanger"}], label_separator="\\n")[0].label == ["sadness", "anger"]


def test_a_dash_and_a_total_are_none_of_several_labels(tmp_path):
    examples = read(saved(tmp_path, "a.csv", 'text,labels\nx,"red,blue"\ny,-\nTotal,2\n'), label_separator=",")
    assert examples == [Example("x", label=["red", "blue"]), Example("y", label=[])]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (["Billing", "other"], ["billing", "new"], ["Billing", "new"]),
        ([1, 2], ["1", "N/A"], [1, "N/A"]),
        ([["Red"], []], [["red", "blue"], []], [["Red", "blue"], []]),
    ],
)
def test_a_sum_of_files_spells_labels_alike_and_keeps_its_columns(first, second, expected):
    one, other = (read({"subject": ["x", "y"], "team": each}, text="subject", label="team") for each in (first, second))
    assert [example.label for example in one + other] == [*first, *expected]
    assert (one + other)[:3].columns == {"text": "subject", "label": "team"}


@pytest.mark.parametrize("text", [",Q5\n0,Late\n1,Fine\n", 'ID,Q5\n0,"Late\n\nMessage:\nsee above"\n1,Fine\n'])
def test_a_related_files_columns_show_the_header(text, tmp_path):
    examples = read(saved(tmp_path, "a.csv", text), like={"text": "Q5"}, label=False)
    assert [example.text[:4] for example in examples] == ["Late", "Fine"]
