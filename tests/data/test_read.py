import csv
import gzip
import io
import json
import random
import zipfile

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

import extrabert as eb
from extrabert.data import Example, limits, read
from tests.support import run_python

CLEAN = 'id,text,label\n1,"Café, déjà payé",Billing\n2,"It said ""no""\nand closed",Account\n3,Where is £5?,Billing\n'
EXPECTED = [
    Example("Café, déjà payé", label="Billing", id="1"),
    Example('It said "no"\nand closed', label="Account", id="2"),
    Example("Where is £5?", label="Billing", id="3"),
]


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def delimited(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def labels(source, **options):
    return [example.label for example in read(source, **options)]


def column(*values, separator="\t"):
    return delimited([("text", "label"), *((f"row {index}", value) for index, value in enumerate(values))], separator)


ROWS = list(csv.reader(io.StringIO(CLEAN)))
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "semicolons": delimited(ROWS, ";"),
    "tabs": delimited(ROWS, "\t"),
    "bars": delimited(ROWS, "|"),
    "declared separator": "sep=;\n" + delimited(ROWS, ";"),
    "all quoted": delimited(ROWS, quoting=csv.QUOTE_ALL),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": delimited(ROWS, "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "title": "Tickets, by team\n\n" + CLEAN,
    "padded title": "Tickets,,\nExported:,today,\n,,\n" + CLEAN,
    "facts above": "Description,Q3 tickets,\nOwner,Ann,\n\n" + CLEAN,
    "two header rows": "Key,Input,Output\n" + CLEAN,
    "empty rows": CLEAN.replace("\n3", "\n\n,,\n3") + ",,\n\n",
    "stray separators": delimited([[*row, "", ""] for row in ROWS]),
    "stray spaces": CLEAN.replace("id,text,label", " ID , Text,LABEL ").replace("1,", "1, ").replace("is £", "is\xa0£"),
    "other spelling": CLEAN.replace("?,Billing", "?, billing. "),
    "repeated header": CLEAN.replace("\n3", "\nid,text,label\n3"),
    "json array": json.dumps(RECORDS, indent=2),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json objects in a row": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "json wrapper": json.dumps({"version": 1, "data": RECORDS}),
    "json columns": pandas.DataFrame(RECORDS).to_json(),
    "json split": pandas.DataFrame(RECORDS).to_json(orient="split"),
    "json keys vary": json.dumps([RECORDS[0], {key.upper(): value for key, value in RECORDS[1].items()}, RECORDS[2]]),
    "parquet": pandas.DataFrame(RECORDS).to_parquet(),
    "xlsx": workbook(
        Notes=[["Read me"]], Data=[["Tickets"], [], *([int(n) if n.isdigit() else n, *r] for n, *r in ROWS)]
    ),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it(file, form):
    path = file(AS_PEOPLE_SAVE_IT[form], "data.jsonl" if "json" in form else "data.csv")
    assert read(path) == read(path, text="text", label="label", id="id") == EXPECTED
    with path.open("rb") as opened:
        assert read(opened) == EXPECTED


def test_tables_in_memory_and_open_files():
    class Dataset:
        """As `datasets.Dataset` gives rows: one dict at a time."""

        def __iter__(self):
            return iter(RECORDS)

    stream = io.BytesIO(CLEAN.encode("utf-8-sig"))
    for source in (
        RECORDS,
        pandas.DataFrame(RECORDS),
        pyarrow.Table.from_pylist(RECORDS),
        Dataset(),
        stream,
        io.StringIO(CLEAN),
    ):
        assert read(source) == EXPECTED
    assert not stream.closed
    assert labels(pandas.DataFrame({"text": list("abc"), "label": pandas.array([1, None, 0], "Int64")})) == [1, 0]


@pytest.mark.parametrize("seed", range(60))
def test_random_tables_come_back(file, seed):
    rng = random.Random(seed)
    pieces = [
        "word",
        "null",
        "NA",
        "007",
        "é",
        "東京",
        "🙂",
        '"',
        "'",
        ",",
        ";",
        "|",
        "\t",
        "\n",
        "\\",
        "=1",
        "#",
        "{",
        " ",
    ]
    choices = rng.choice([["a b", "None", "007", 'x,"y'], [0, 1, -1, 12], [0.5, 3.0, -2.25], [True, False]])

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(1, 8))).strip() or "word"

    pairs, count = rng.random() < 0.5, rng.randint(len(choices), 300)
    expected = [Example(text(), text() if pairs else None, choices[i % len(choices)], f"r{i}") for i in range(count)]
    names = rng.sample(["text", "label", "id", *["text_pair"] * pairs], 3 + pairs)
    rows = [names, *([getattr(example, name) for name in names] for example in expected)]
    records = [dict(zip(names, row, strict=True)) for row in rows[1:]]
    forms = [delimited(rows, separator).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])) for separator in ",;\t|"]
    forms += [json.dumps(records), "\n".join(map(json.dumps, records)), pandas.DataFrame(records).to_parquet()]
    for content in forms:
        assert repr(list(read(file(content)))) == repr(expected)


def test_words_that_look_like_nothing_stay_words(file):
    words = ["null", "NA", "None", "007", "nan"]
    assert read(file(delimited([["text", "label"], *zip(words, words, strict=True)]))) == [
        Example(w, label=w) for w in words
    ]
    assert labels(file(column("007", "7"))) == ["007", "7"]


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (["0.0", "1.0"], [0, 1]),
        (["3,5", "4", "1.200,25"], [3.5, 4.0, 1200.25]),
        (["1,200.5", "300,000"], [1200.5, 300000.0]),
        (["5.000", "2.400"], [5.0, 2.4]),
        (["\uff14\uff0e\uff15", "\u22121", "1e3"], [4.5, -1.0, 1000.0]),
        (["TRUE", "false"], [True, False]),
        (["-1", "0", "1"], [-1, 0, 1]),
        (["+", "-"], ["+", "-"]),
        (["-1", "-1"], [None, None]),
        (["", ""], [None, None]),
    ],
)
def test_label_types(file, spellings, expected):
    assert repr(labels(file(column(*spellings)))) == repr(expected)


@pytest.mark.parametrize("content", [column("1,234", "5"), column("1.234", "5", separator=";")])
def test_a_doubtful_decimal_mark_is_asked_about(file, content):
    with pytest.raises(eb.InputError, match=r"line 2.*decimal="):
        read(file(content))
    assert {labels(file(content), decimal=mark)[0] for mark in ".,"} == {1.234, 1234}


def test_merged_spellings_are_told_and_a_label_list_keeps_them_apart(file):
    path = file(column("us", "US", "US", "uk"))
    assert labels(path) == ["US", "US", "US", "uk"]
    assert "'us', 'US' as 'US'" in read(path).notes[0]
    assert labels(path, labels=["us", "US", "UK"]) == ["us", "US", "US", "UK"]
    with pytest.raises(eb.InputError, match="line 5: the label 'uk'"):
        read(path, labels=["us", "US"])


def test_rows_left_out_are_counted_and_told(file):
    split = read(file("text,label\na,1\nb,\nc,-\n,2\nd,n/a\ne,2\nTotal,5\n"), missing=["n/a", "-"])
    assert [(example.text, example.label) for example in split] == [("a", 1), ("e", 2)]
    assert split.skipped == 5
    assert [note.rpartition("line ")[2] for note in split.notes] == ["3.", "5.", "8."]
    assert split[1].origin.endswith("data.csv, line 7")
    assert labels([{"premise": "a", "hypothesis": "b", "label": label} for label in (0, -1)]) == [0]


def test_a_plain_tsv_whose_quotes_happen_to_pair_up_keeps_its_rows(file):
    texts = ['"Stop, he said', "and then", 'it ended"']
    path = file("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [example.text for example in read(path)] == texts


def test_columns_by_position(file):
    rows = "question\tWhere is it now?\nreview\tIt was very good.\n"
    assert (
        labels(file(rows), text=1, label=0)
        == labels(file("label\ttext\n" + rows), text=1, label=0)
        == ["question", "review"]
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("What they wrote,Team\nmy parcel is late,post\n", Example("my parcel is late", label="post")),
        ("utt,act\nhi to you all,greeting\nwhy is it so,question\n", Example("hi to you all", label="greeting")),
        (
            ",Words,Type\n0,delete my account,question\n1,where is it now,question\n",
            Example("delete my account", label="question"),
        ),
        ("text,text2,label\na,b,c\n", Example("a", "b", "c")),
        ("text,ticket_no\na,1031197\n", Example("a")),
        ('{"text": "hello", "label": "x", "spans": [{"text": "he", "label": "y"}]}', Example("hello", label="x")),
        ("ticket_id,body,team\n9,late,post\n", Example("late", label="post")),
        (",Question 1,Question 2,is_duplicate\n0,a,b,1\n", Example("a", "b", 1)),
        ("text\nlate, again\nlate, still\n", Example("late, again")),
    ],
)
def test_obvious_columns(file, content, expected):
    assert read(file(content))[0] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "no rows"),
        ('text,label\na,x\n"open,y\nc,z\n', {}, "line 3: a quote is not closed"),
        ('text,label\n"open,y\n"c",z\n', {}, "line 2: a quote is not closed"),
        ("text,label\na,x\nb, with a comma,y\nc,z\n", {}, "line 3: 3 field.s. where the table has 2"),
        ("text,label\na,x\nb\nc,z\n", {}, "line 3: 1 field"),
        ("text,label,\na,x,\nHello, world,y\nc,z,\n", {}, "line 3: 3 field"),
        ("text,label\na,x\nHello, world,\n", {}, "line 3: 3 field"),
        ("late parcel\nwhere is my card\nrefund me now please\n", {}, "no header.*text=0"),
        ("Words\nit is late, again\nwhere is it, then\nrefund me now, please\n", {}, "no header"),
        ("where is my parcel,question\nhow do I pay,question\nit is bad,complaint\n", {}, "no header"),
        ('{"text": "a"}\n' * 300 + '{"text": "b", "label": "x"}', {}, "'label' is in none of the first"),
        ("text\na\n", {"encoding": "hex"}, "Unknown encoding"),
        ("body,team,urgency\na,b,c\n", {}, "'body', 'team', 'urgency'.*label="),
        ("body,comment,label\na,b,c\n", {}, "'body', 'comment', 'label'.*text="),
        ("text,label\na,b\n", {"label": "team"}, "no column 'team'.*'text', 'label'"),
        ("text,label,label\na,b,c\n", {"label": "label"}, "2 columns called"),
        ("text,label\na,b\n", {"text": 0, "label": 2}, "columns 0 to 1"),
        ("id,text\n81,a\n17,b\n", {"label": "id"}, "holds ids"),
        ("my parcel is late,post\nmy card was refused,pay\nmy box is lost,post\n", {}, "no header.*text=0"),
        ("text,label\na,b\né,c\n".encode("cp1252"), {"encoding": "utf-8"}, "line 3.*encoding="),
        ("text,label\na,b\n".encode("utf-16-le"), {}, "utf-16-le"),
        ("text\na\n", {"encoding": "klingon"}, "Unknown encoding"),
        ('{"text": "a"}\n{"text": "b"\n{"text": "c"}\n', {}, "line 2: not valid JSON"),
        ('{"text": "a", "text": "b"}', {}, "'text' comes twice"),
        ('{"text": ["a", "b"]}\n{"text": "c"}', {}, "line 1: the text is"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": [1, 2]}', {}, "the label is"),
        ('{"text": "a", "x": ' + "[" * 101 + "]" * 101 + "}", {}, "nested deeper than 100"),
        ("[" * 200_000, {}, "nested deeper than 100"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged gzip"),
        (AS_PEOPLE_SAVE_IT["parquet"][:-20], {}, "Parquet"),
        (AS_PEOPLE_SAVE_IT["xlsx"][:-50], {}, "workbook"),
        (workbook(A=ROWS, B=ROWS), {}, "'A', 'B'.*sheet="),
        (workbook(A=ROWS), {"sheet": "B"}, "'A'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_get_an_error_with_the_cause(file, content, options, message):
    with pytest.raises(eb.InputError, match=message) as error:
        read(file(content), **options)
    assert "data.csv" in str(error.value) or "encoding" in options


def test_a_named_encoding_and_sheet(file):
    assert labels(file("text,label\n天気,晴れ\n".encode("shift_jis")), encoding="shift_jis") == ["晴れ"]
    assert read(file(workbook(A=ROWS[:2], B=ROWS)), sheet="B") == EXPECTED


def test_a_label_merged_over_several_rows_belongs_to_each(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", "x"), ("b", None), ("c", "y")]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "merged.xlsx")
    assert labels(tmp_path / "merged.xlsx") == ["x", "x", "y"]


def test_the_first_row_of_a_file_read_by_position(file):
    assert len(read(file("it is late,\nrefund me,bill\nwhere is it,ship\n"), text=0, label=False)) == 3
    assert labels(file("Body,Team\nrefund me,bill\n"), text=0, label=1) == ["bill"]


def test_a_decimal_mark_does_not_apply_to_stored_numbers(file):
    records = [{"text": "a", "label": label} for label in (1.125, 2.5, 3, "1.000,5")]
    assert labels(file(json.dumps(records)), decimal=",") == [1.125, 2.5, 3, 1000.5]


def test_missing_and_given_labels_match_in_any_spelling(file):
    assert labels(file(column("N/A", "-", "-1.0", "2")), missing=["n/a", -1]) == [2]
    assert labels(file(column("1,5", "3", separator=";")), labels=[1.5, 3.0]) == [1.5, 3.0]


def test_what_was_guessed_is_told(file):
    notes = read(file("question,answer,label\nwhy is it so,because it is déjà so,x\n".encode("cp1252"))).notes
    assert "read as cp1252" in notes[0] and "did not read 'answer'" in notes[1]


def test_a_quote_late_in_a_pipe_joins_no_rows():
    with pytest.raises(eb.InputError, match="line 1202: a quote mark"):
        read(io.StringIO("text\tlabel\n" + "a\tb\n" * 1200 + '"open\ta\nmid\tb\nsize 12"\tb\n'))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_files_encoding_shows_late(file, encoding):
    texts = ["plain words"] * 30_000 + [
        "Le client a déjà payé sa commande hier soir" + "🙂" * 9 * (encoding != "cp1252")
    ] * 100
    content = delimited([("text", "label"), *((text, "x") for text in texts)]).encode(encoding)
    assert [example.text for example in read(file(content))] == texts


def test_limits(file, monkeypatch):
    long = "word " * 400_000 + "end"
    assert read(file(column("x") + f"{long}\ty\n"))[1].text == long
    too_long = "x" * (limits.FIELD_CHARACTERS + 1)
    for content in (f"text,label\na,b\n{too_long},c\n", json.dumps({"text": too_long})):
        with pytest.raises(eb.InputError, match="10,000,000 characters"):
            read(file(content))

    stray = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook(A=ROWS))) as source, zipfile.ZipFile(stray, "w") as changed:
        for name in source.namelist():
            changed.writestr(name, source.read(name).replace(b'"C4"', b'"XFD1048576"'))
    with pytest.raises(eb.InputError, match="XFD1048576"):
        read(file(stray.getvalue()))

    monkeypatch.setattr(limits, "UNPACKED_BYTES", 50)
    for form in ("gzip", "xlsx", "parquet"):
        with pytest.raises(eb.InputError, match="unpacks to more"):
            read(file(AS_PEOPLE_SAVE_IT[form]))


def test_a_missing_file(tmp_path):
    with pytest.raises(eb.NotFoundError, match=r"absent\.csv"):
        read(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("name", "options", "rows", "classes"),
    [
        ("banking77/train.csv", {}, 10003, 77),
        ("glue/STS-B/test.tsv", {"text": "sentence1", "text_pair": "sentence2"}, 1379, 0),
        ("glue/MRPC/train.tsv", {"text": "#1 String", "text_pair": "#2 String", "label": "Quality"}, 3667, 2),
        ("glue/MNLI/dev_matched.tsv", {}, 9815, 3),
        ("glue/CoLA/train.tsv", {"text": 3, "label": 1}, 8551, 2),
        ("glue/QNLI/dev.tsv", {}, 5463, 2),
        ("cs224n/ids-sst-train.csv", {}, 8544, 5),
        ("cs224n/ids-cfimdb-test-student.csv", {}, 488, 0),
        ("cs224n/quora-dev.csv", {}, 20212, 2),
        ("snli/snli_1.0_dev.jsonl.gz", {}, 9842, 3),
    ],
)
def test_real_files(real_data, name, options, rows, classes):
    found = labels(real_data / name, **options)
    assert (len(found), len(set(found) - {None})) == (rows, classes)


@pytest.mark.parametrize("mark", ["\u200b", "\u00ad", "\u2122", "\u00bd", "\u2060"])
def test_valid_utf8_is_never_read_as_another_encoding(mark, tmp_path):
    (tmp_path / "a.csv").write_bytes(f"text,label\nNA NN O {mark} X O,B-PER\n".encode())
    assert read(tmp_path / "a.csv")[0].text == f"NA NN O {mark} X O"


def test_parquet_with_nanoseconds_needs_no_pandas(tmp_path):
    times = pyarrow.array([1, 2], pyarrow.timestamp("ns"))
    pyarrow.parquet.write_table(
        pyarrow.table({"text": ["a", "b"], "label": [0, 1], "at": times}), tmp_path / "a.parquet"
    )
    (tmp_path / "pandas.py").write_text("raise ImportError")
    code = "import sys; sys.path.insert(0, sys.argv[1]); import extrabert as eb; print(len(eb.data.read(sys.argv[2])))"
    assert run_python(code, tmp_path, tmp_path / "a.parquet").strip() == "2"


CODE_PAGES = {
    "cp1254": ["Kargom hâlâ gelmedi, çok kızgınım", "Faturamda yanlış bir ücret görünüyor", "Şifremi değiştiremiyorum"],
    "cp1250": ["Moja przesyłka jeszcze nie dotarła", "Na fakturze widnieje błędna opłata", "Nie mogę zmienić hasła"],
    "cp1251": ["Моя посылка до сих пор не пришла", "В счёте указана неверная сумма", "Не могу сменить пароль"],
    "cp1256": ["لم يصل طردي حتى الآن", "هناك رسوم خاطئة في الفاتورة", "لا أستطيع تغيير كلمة المرور"],
    "gb18030": ["我的包裹到现在还没有送到", "账单上有一笔错误的费用", "我无法修改我的密码"],
    "cp932": ["荷物がまだ届いていません", "請求書に誤った料金があります", "パスワードを変更できません"],
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_file_in_its_windows_code_page(file, encoding):
    content = delimited([("text", "label"), *((text, "x") for text in CODE_PAGES[encoding])]).encode(encoding)
    assert [example.text for example in read(file(content))] == CODE_PAGES[encoding]


@pytest.mark.parametrize("mark", ["N/A", "n.a.", "NaN", "null", "None", "?", "#DIV/0!"])
def test_among_numbers_a_mark_for_no_value_is_no_label(file, mark):
    path = file(column(*"123451", mark))
    assert labels(path) == [1, 2, 3, 4, 5, 1] and read(path).skipped == 1 and repr(mark) in read(path).notes[0]
    assert labels(path, labels=frozenset(range(1, 6))) == labels(path)
    assert labels(path, labels=[*range(1, 6), mark])[-1] == mark


def test_none_as_the_lowest_level_of_a_scale_stays(file):
    assert labels(file(column("none", "1", "none", "2"))) == ["none", "1", "none", "2"]


def test_an_earlier_reading_settles_only_what_a_file_leaves_open(file):
    first = read(file(column("1,234", "999", "2").encode("cp1252")), decimal=",", missing=[999], encoding="latin2")
    assert labels(file(column("2,500", "999")), like=first.reading) == [2.5]
    assert labels(file(column("2.5", "999", "3")), like=first.reading) == [2.5, 3]
    for encoding in ("latin2", "utf-8"):
        assert labels(file(column("zażółć gęślą").encode(encoding)), like=first.reading) == ["zażółć gęślą"]
    second_sheet = read(file(workbook(A=ROWS[:2], B=ROWS)), sheet="B").reading
    assert read(file(workbook(A=ROWS[:2], B=ROWS)), like=second_sheet) == read(
        file(workbook(C=ROWS)), like=second_sheet
    )
