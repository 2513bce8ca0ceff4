import json

import pyarrow
import pyarrow.parquet
import pytest

import extrabert as eb
from extrabert.data import Example, Split


@pytest.mark.parametrize(
    ("loader", "folder", "sizes", "skipped"),
    [
        (eb.data.sst5, "cs224n", (8544, 1101, 2210), 0),
        (eb.data.cfimdb, "cs224n", (1707, 245, 488), 0),
        (eb.data.quora, "cs224n", (103035, 20212, 0), 2),
        (eb.data.quora, "glue/QQP", (2000, 7600, 0), 0),
        (eb.data.stsb, "cs224n", (6040, 863, 1725), 0),
        (eb.data.stsb, "stsbenchmark", (5749, 1500, 1379), 0),
        (eb.data.stsb, "glue/STS-B", (5749, 1500, 1379), 0),
        (eb.data.snli, "snli", (53400, 9842, 9824), 158),
    ],
)
def test_real_files(real_data, loader, folder, sizes, skipped):
    splits = loader(real_data / folder)
    assert (len(splits.train), len(splits.dev), len(splits.test)) == sizes
    assert splits.dev.skipped == skipped
    found = {example.label for example in splits.train + splits.dev}
    assert found == set(splits.labels) if splits.labels else (min(found), max(found)) == (0, 5)


def test_two_layouts_of_sts_benchmark_agree(real_data):
    original, glue = (eb.data.stsb(real_data / folder) for folder in ("stsbenchmark", "glue/STS-B"))
    assert original.dev == glue.dev
    assert [example.input for example in original.test] == [example.input for example in glue.test]
    assert {example.label for example in glue.test} == {None}


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """Stands in for the download alone, with each repository's files in the hub's layout."""
    from huggingface_hub.utils import filter_repo_objects

    qqp = [{"question1": "a?", "question2": "b?", "label": label, "idx": 0} for label in (1, 0)]
    repositories = {
        "SetFit/sst5": {
            f"{split}.jsonl": [{"text": "dull", "label": 1, "label_text": "negative"}]
            for split in ("train", "dev", "test")
        },
        "nyu-mll/glue": {
            "qqp/train": qqp,
            "qqp/validation": qqp,
            "qqp/test": [row | {"label": -1} for row in qqp],
            "mrpc/train": [],
        },
        "sentence-transformers/stsb": {
            f"data/{split}": [{"sentence1": "a", "sentence2": "b", "score": 0.76}]
            for split in ("train", "validation", "test")
        },
        "stanfordnlp/snli": {
            f"plain_text/{split}": [{"premise": "a", "hypothesis": "b", "label": label} for label in (2, -1, 0)]
            for split in ("train", "validation", "test")
        },
    }

    def snapshot_download(name, *, repo_type, revision, allow_patterns):
        assert repo_type == "dataset"
        files = {
            key if "." in key else f"{key}-00000-of-00001.parquet": rows for key, rows in repositories[name].items()
        }
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            assert files[file], "fetched another task's file"
            path = tmp_path / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".jsonl":
                path.write_text("\n".join(map(json.dumps, files[file])))
            else:
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(files[file]), path)
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)


def test_the_hubs_layouts(local_hub):
    assert eb.data.sst5().dev == [Example("dull", label="negative")]
    assert eb.data.stsb().train == [Example("a", "b", 3.8)]
    quora, snli = eb.data.quora(), eb.data.snli()
    assert [example.label for example in quora.dev + quora.test] == ["duplicate", "not_duplicate", None, None]
    assert [example.label for example in snli.train] == ["contradiction", "entailment"]
    assert snli.train.skipped == 1


def test_snli_as_scores(local_hub):
    scores = {"entailment": 5, "neutral": 2, "contradiction": 0.5}
    assert [example.label for example in eb.data.snli_similarity(scores=scores).train] == [0.5, 5]
    with pytest.raises(eb.InputError, match="neutral"):
        eb.data.snli_similarity(scores={"entailment": 5})


def test_missing_files_are_named(tmp_path):
    with pytest.raises(eb.NotFoundError, match=r"ids-sst-train\.csv"):
        eb.data.sst5(tmp_path)
    with pytest.raises(eb.NotFoundError, match="no copy on the hub"):
        eb.data.cfimdb()
    (tmp_path / "ids-sst-train.csv").write_text("\tid\tsentence\tsentiment\n0\ta\tFine.\t7\n")
    with pytest.raises(eb.NotFoundError, match=r"ids-sst-dev\.csv"):
        eb.data.sst5(tmp_path)
    (tmp_path / "ids-sst-dev.csv").touch()
    with pytest.raises(eb.InputError, match=r"ids-sst-train\.csv, line 2: 7"):
        eb.data.sst5(tmp_path)


def test_splits_slice_and_add():
    a, b, c = map(Example, "abc")
    split = Split([a, b], skipped=1)
    assert split[1:] + [c] == [b, c]  # noqa: RUF005
    assert [c] + split[::-1] == [c, b, a]  # noqa: RUF005
    assert isinstance(split[:1], Split) and split[-1] == b and (split + split).skipped == 2
