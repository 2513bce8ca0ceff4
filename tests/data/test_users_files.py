"""Files in the shapes that users have. Those in `files/` are invented, and their labels are model-labelled."""

import io
import json
import re
import shutil
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import extrabert as eb
from extrabert.auto.detect_kind import detect_task
from extrabert.data import read, read_tasks

FILES = Path(__file__).parent / "files"
SENTENCES = [
    "Mira Voss visited Tarnwick .",
    "Rain fell on Port Elby .",
    "Oskar sells plums .",
    "Ask Tilda in Norhaven .",
]
TAGS = {"O": 12, "B-PER": 3, "B-LOC": 3, "I-PER": 1, "I-LOC": 1}
TOPICS = {"late": 5, "billing": 4, "broken": 4}


def counts(examples):
    labels = (label for e in examples for label in (e.label if isinstance(e.label, list) else [e.label]))
    return Counter(label["label"] if isinstance(label, dict) else label for label in labels)


def task_of(examples):
    return detect_task(examples, **examples.task)


def saved(folder, name, content):
    is_text = isinstance(content, str)
    (folder / name).write_text(content if is_text else "".join(json.dumps(r) + "\n" for r in content), encoding="utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"word_rows{end}.csv", {}) for end in ("", "_blank_lines", "_first_marked")),
        ("word_rows.csv", {"text": "words", "label": "labels"}),
        ("ner_in_misc.conllu", {"label": "misc"}),
        *((name, {}) for name in ("space_after.txt", "germeval_style.tsv", "ragged.conll")),
    ],
)
def test_the_four_sentences(name, options):
    examples = read(FILES / name, **options)
    assert [example.text for example in examples] == SENTENCES and counts(examples) == TAGS
    labels = [example.label for example in examples]
    assert task_of(examples).score(labels, labels)["f1"] == 1


@pytest.mark.parametrize("name", ["word_rows.csv", "word_rows_blank_lines.csv", "word_rows_first_marked.csv"])
def test_word_rows_in_other_formats(name, tmp_path):
    frame = pd.read_csv(FILES / name, skip_blank_lines=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    frame.to_csv(tmp_path / "numbered.csv")
    frame.to_csv(tmp_path / "bare.csv", index=False, header=False)
    for source in [frame, *(tmp_path / name for name in ("a.xlsx", "a.tsv", "bare.csv"))]:
        assert read(source) == read(FILES / name), source


def test_word_rows_with_two_columns_of_tags_and_sentences_numbered_in_each_document():
    words = [(d, s, word, tag) for d in "ab" for s in (1, 2) for word, tag in [("Cats", "N"), ("nap", "V"), (".", "P")]]
    frame = pd.DataFrame(words, columns=["doc", "sent_id", "token", "pos"]).assign(case=["upper", "lower", "none"] * 4)
    data = read_tasks(frame, label=["pos", "case"])
    assert [e.label for e in data["pos"].train] == [["N", "V", "P"]] * 4 and data["case"].train[3].text == "Cats nap ."


def test_word_rows_without_sentences_are_refused(tmp_path):
    with pytest.raises(eb.InputError, match="nothing shows where a sentence ends"):
        read(saved(tmp_path, "a.csv", "word,tag\n" + "Mira,B-PER\nnaps,O\n" * 200))


def test_single_words_with_classes_stay_as_they_are():
    rows = [
        {"word": word, "sentence": "A cat naps on the rug .", "label": word == "rug"} for word in ("cat", "rug") * 2
    ]
    assert [example.text for example in read(rows, text="word")] == ["cat", "rug"] * 2


def test_bmes_tags_mark_entities():
    examples = read(FILES / "bmes.txt")
    task, labels = task_of(examples), [example.label for example in examples]
    assert len(examples) == 2 and task.score([labels[0], ["O"] * len(labels[1])], labels)["recall"] == 2 / 3


@pytest.mark.parametrize(("name", "odd"), [("empty_word.conll", 1), ("ragged.conll", 2), ("io_tags.txt", 0)])
def test_an_odd_line_is_counted_and_blocks_nothing(name, odd):
    examples = read(FILES / name)
    assert len(examples) == 4 and [f"{odd} line(s)" in note for note in examples.notes] == [True] * bool(odd)


def test_the_last_of_two_columns_of_tags_is_taken_unless_it_is_nested(tmp_path):
    assert read(saved(tmp_path, "a.txt", "Mira NNP B-NP B-PER\nnaps VBZ B-VP O\n"))[0].label == ["B-PER", "O"]
    assert read(saved(tmp_path, "b.txt", "Elby B-ORG B-LOC\nBank I-ORG O\n\nElby B-LOC O\n"))[1].label == ["B-LOC"]


def test_a_word_without_a_tag_is_neither_learnt_nor_scored(tiny):
    examples = read(FILES / "dash_tag.conll", missing=["-"])
    task, labels = task_of(examples), [example.label for example in examples]
    answers = [[tag or "B-LOC" for tag in tags] for tags in labels]
    assert len(examples) == 4 and set(task.score(answers, labels).values()) == {1}
    encoded = task.encode(examples, eb.BertEncoder.from_pretrained(tiny).tokenizer, labelled=True)
    assert sum(item.count for item in encoded) == 19


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("label_columns.csv", {}),
        ("label_columns.csv", {"label": list(TOPICS)}),
        ("spacy_cats.jsonl", {}),
        ("multi_hot_numpy_floats.csv", {"labels": list(TOPICS)}),
    ],
)
def test_the_twelve_texts(name, options):
    examples = read(FILES / name, **options)
    assert len(examples) == 12 and counts(examples) == TOPICS and isinstance(task_of(examples), eb.MultiLabel)


def test_multi_hot_rows_without_names_are_numbered():
    assert counts(read(FILES / "multi_hot_numpy_floats.csv")) == {0: 5, 1: 4, 2: 4}


def test_labels_on_separate_lines_of_a_cell(tmp_path):
    examples = read(FILES / "label_columns.csv")
    pd.DataFrame([(e.text, "\n".join(e.label)) for e in examples], columns=["text", "labels"]).to_csv(
        tmp_path / "a.csv"
    )
    assert [e.label for e in read(tmp_path / "a.csv")] == [e.label for e in examples]


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("prodigy_rejected.jsonl", 4, {"LATE": 2, "BILLING": 1, "BROKEN": 1}),
        ("prodigy_binary.jsonl", 12, {"accept": 5, "reject": 7}),
        ("doccano_spans.jsonl", 5, {"PER": 3, "LOC": 3}),
        ("prodigy_spans.jsonl", 5, {"PER": 3, "LOC": 3}),
        ("label_studio.json", 6, dict.fromkeys(TOPICS, 2)),
        ("fasttext.txt", 10, TOPICS),
        ("class_folders", 6, dict.fromkeys(TOPICS, 2)),
        ("old_excel.xls", 12, dict.fromkeys(TOPICS, 4)),
        ("one_table.zip", 12, dict.fromkeys(TOPICS, 4)),
        ("header_sorted_into_rows.csv", 12, {0: 6, 4: 6}),
        ("spilled_cells.csv", 12, {"ham": 6, "spam": 6}),
    ],
)
def test_a_file_needs_no_options(name, size, expected):
    examples = read(FILES / name)
    assert (len(examples), counts(examples)) == (size, expected) and task_of(examples)


def test_what_is_left_out_is_counted():
    assert read(FILES / "prodigy_rejected.jsonl").skipped == 8
    assert "line 7: 'call us', 'today'" in read(FILES / "spilled_cells.csv").notes[0]


def test_a_header_far_down_is_no_class(tmp_path):
    rows = [f"{at % 2},the text number {at}\n" for at in range(400)]
    examples = read(saved(tmp_path, "a.csv", "".join([*rows[:300], "polarity,tweet\n", *rows[300:]])), text=1, label=0)
    assert counts(examples) == {0: 200, 1: 200} and "line 301" in examples.notes[0]


def test_the_advice_for_a_file_without_a_header_works():
    with pytest.raises(eb.InputError) as refusal:
        read(FILES / "label_first_no_header.csv")
    text, label = map(int, re.search(r"text=(\d), label=(\d)", str(refusal.value)).groups())
    assert counts(read(FILES / "label_first_no_header.csv", text=text, label=label)) == {0: 6, 1: 6}


@pytest.mark.parametrize(
    "name", ["trec_style.label", "strings.arff", "spacy_annotator.json", "word_bar_tag.iob", "nested_questions.json"]
)
def test_an_unknown_layout_is_told_which_are_read(name):
    with pytest.raises(eb.InputError, match="The layouts that are read are"):
        read(FILES / name)


def test_the_advice_for_backslashes_works(tmp_path):
    with pytest.raises(eb.InputError, match=r'line 2: .*replace each \\" with ""'):
        read(FILES / "backslash.csv")
    assert len(read(saved(tmp_path, "a.csv", (FILES / "backslash.csv").read_text().replace('\\"', '""')))) == 12


def test_chinese_answers_are_scored_by_character():
    labels = [example.label for example in read(FILES / "chinese_answers.jsonl")]
    short, with_stop = (
        [{"text": change(x["text"][0])} for x in labels] for change in (lambda t: t[:-1], "{}。".format)
    )
    assert eb.QuestionAnswering().score(short, labels)["f1"] == pytest.approx(0.863, abs=1e-3)
    assert eb.QuestionAnswering().score(with_stop, labels) == {"f1": 1, "exact_match": 1}


def test_offsets_that_are_slightly_off_are_mended_and_counted():
    examples = read(FILES / "offsets_slightly_off.json")
    assert len(examples) == 6 and "mended 2 offset(s)" in examples.notes[0]
    assert all(e.text_pair.startswith(e.label[0]["text"], e.label[0]["answer_start"]) for e in examples)


MIRA = [{"text": "Mira", "label": "PER", "start": 5, "end": 9}]


@pytest.mark.parametrize(
    "entities",
    [
        [[5, 9, "PER"]],
        [[4, 10, "PER"]],
        [{"start_offset": 5, "end_offset": 9, "label": "PER", "id": 3}],
        [{"begin": 5, "end": 9, "type": "PER"}],
        [{"start": 5, "end": 9, "entity_group": "PER"}] * 2,
        [{"start": 6, "end": 10, "text": "Mira", "labels": ["PER"]}],
    ],
    ids=str,
)
def test_entities_under_any_tools_keys(entities, tmp_path):
    records = [{"text": " Ask Mira now", "entities": entities}, {"text": "Nobody is here", "entities": []}]
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    for source in (records, tmp_path / "a.csv"):
        assert [example.label for example in read(source)] == [MIRA, []]


@pytest.mark.parametrize(
    ("entity", "cause"),
    [
        ([4, 99, "PER"], "holds nothing of a text"),
        ([4, 7, "PER"], "inside a word, and most others do too"),
        ({"start": 0, "end": 3, "label": "PER", "text": "Oskar"}, "is not at character 0"),
    ],
)
def test_a_wrong_entity_names_its_line(entity, cause, tmp_path):
    with pytest.raises(eb.InputError, match=f"a.jsonl, line 1: .*{cause}"):
        read(saved(tmp_path, "a.jsonl", [{"text": "Ask Mira now", "label": [entity]}]))


def test_label_studio_with_several_controls(tmp_path):
    def result(name, kind, **value):
        return {"from_name": name, "to_name": "note", "type": kind, "value": value}

    entity = result("names", "labels", start=5, end=9, text="Mira", labels=["PER"])
    annotations = [
        [{"result": [entity, result("tags", "choices", choices=["a", "b"]), result("stars", "rating", rating=4)]}],
        [{"result": [result("stars", "rating", rating=1)]}, {"result": [entity], "was_cancelled": True}],
        [],
    ]
    tasks = [
        {"id": at, "data": {"note": " Ask Mira", "from": "x"}, "annotations": a} for at, a in enumerate(annotations)
    ]
    data = read_tasks(saved(tmp_path, "a.json", json.dumps(tasks)), label=["names", "tags", "stars"])
    labels = {name: [example.label for example in splits.train] for name, splits in data.items()}
    assert labels == {"names": [MIRA, []], "tags": [["a", "b"], []], "stars": [4, 1]}


def test_prodigys_choices_and_rejected_entities():
    choices = [{"text": "a b", "accept": [name], "answer": "accept"} for name in "xy"]
    assert [e.label for e in read([*choices, {"text": "c", "accept": ["x"], "answer": "Ignore"}])] == ["x", "y"]
    spans = [{"text": " Ask Mira", "spans": MIRA, "answer": answer} for answer in ("accept", "reject")]
    assert [e.label for e in read([*spans, {"text": "Nobody", "answer": "accept"}])] == [MIRA, []]


def test_fasttext_with_one_label_at_the_end_of_each_line(tmp_path):
    examples = read(saved(tmp_path, "a.txt", "so late, again __label__late\n__label__2 , paid twice\n"))
    assert [(e.text, e.label) for e in examples] == [("so late, again", "late"), ("paid twice", "2")]


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_class_folders_in_an_archive(format, tmp_path):
    for part in ("train", "test"):
        shutil.copytree(FILES / "class_folders", tmp_path / "in/reviews" / part)
    for stray in ("README", "reviews/train/urls.txt", "reviews/train/late/.DS_Store", "reviews/test/late/Thumbs.db"):
        (tmp_path / "in" / stray).write_bytes(b"\0")
    [splits] = read_tasks(shutil.make_archive(tmp_path / "a", format, tmp_path / "in")).values()
    assert counts(splits.train) == counts(splits.test) == dict.fromkeys(TOPICS, 2)
    assert "did not read 3 file(s)" in splits.train.notes[0]


def test_an_archive_of_several_tables_or_too_many_bytes_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train.csv", "text\na"), archive.writestr("test.csv", "text\nb")
    with pytest.raises(eb.InputError, match=r"several files: 'test.csv', 'train.csv'"):
        read(tmp_path / "a.zip")
    entry = tarfile.TarInfo("a.csv")
    entry.size = 3 * 1024**3
    with pytest.raises(eb.InputError, match="unpacks to more than"):
        read(io.BytesIO(entry.tobuf() + bytes(1024)))


def test_an_ods_workbook(tmp_path):
    def row(*cells):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(map(cell.format, cells))}</table:table-row>"

    sheet = f'<table:table table:name="S">{row("text", "label")}{row("so late", "late")}</table:table>'
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")
    assert read(tmp_path / "a.ods") == [eb.data.Example("so late", label="late")]


def test_the_polarity_reviews(real_data):
    assert counts(read(real_data / "polarity/txt_sentoken.tar.gz")) == {"neg": 1000, "pos": 1000}


@pytest.mark.parametrize("numbered", [True, False])
def test_a_sentences_own_columns_among_word_rows(numbered, tmp_path):
    parts = ["train", "train", "dev", "test"]
    lines = ["word,tag,doc,intent,split" + ",sentence_id" * numbered]
    for at in range(8):
        end = f",d{at // 4},{'ab'[at % 2]},{parts[at % 4]}" + f",{at}" * numbered
        lines += [f"Mira,B-PER{end}", f"naps,O{end}", f"now,O{end}", ""]
    data = read_tasks(saved(tmp_path, "a.csv", "\n".join(lines)), label=["tag", "intent"])
    assert [example.label for example in data["intent"].train] == ["a", "b"] * 2
    assert [example.label for example in data["tag"].test] == [["B-PER", "O", "O"]] * 2


@pytest.mark.parametrize(
    "rows",
    [
        [{"sentence_id": at // 2, "text": f"这家店的菜很好吃{at}", "label": "ab"[at % 2]} for at in range(12)],
        [{"word": f"w{at}", "sent": "pos" if at < 6 else "neg"} for at in range(12)],
        [
            {"doc": at // 6, "who": "xy"[at % 2], "text": f"We all think so {at} .", "label": ["O", "B-claim"][at % 2]}
            for at in range(12)
        ],
        [
            {"text": f"text {at}", "label": "ab"[at % 2], "answer": ["accept", "reject", "defer", "wait"][at % 4]}
            for at in range(12)
        ],
    ],
    ids=["Chinese sentences", "a lexicon", "tagged sentences", "other answers"],
)
def test_an_ordinary_table_keeps_its_rows(rows):
    text, label = ("word", "sent") if "word" in rows[0] else ("text", "label")
    assert [(e.text, e.label) for e in read(rows, text=text, label=label)] == [(r[text], r[label]) for r in rows]


def test_more_shapes_of_the_tools_exports(tmp_path):
    for cell in ('{"choices": ["a", "b"]}', {"choices": ["a", "b"]}, "a#b"):
        examples = read([{"text": "x", "label": label} for label in (cell, "a", "b")])
        assert [example.label for example in examples] == [["a", "b"], ["a"], ["b"]]
    [example] = read([{"text": "😀😀 Ann and Ann", "label": [{"start": 5, "end": 8, "text": "Ann", "label": "PER"}]}])
    assert example.label[0]["start"] == 3
    for folder in ("news-train", "news-test"):
        shutil.copytree(FILES / "class_folders", tmp_path / folder)
    (tmp_path / "news-train/late").rename(tmp_path / "news-train/unsup")
    [splits] = read_tasks(tmp_path).values()
    assert (counts(splits.train), len(splits.test)) == ({"billing": 2, "broken": 2}, 6)
