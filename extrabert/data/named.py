"""The paper's data sets. Each loader reads a folder that the user gives, or downloads from the hub."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extrabert import hub
from extrabert.data.columns import Column, choose_columns, layout_for
from extrabert.data.example import Example
from extrabert.data.reader import examples_of
from extrabert.data.sources import open_table
from extrabert.data.splits import Split, Splits
from extrabert.errors import InputError, NotFoundError, listing, quoted, require

Folder = str | Path | None

SST5_LABELS = ("very negative", "negative", "neutral", "positive", "very positive")
CFIMDB_LABELS = ("negative", "positive")
QUORA_LABELS = ("not_duplicate", "duplicate")
SNLI_LABELS = ("entailment", "neutral", "contradiction")
SNLI_SCORES = {"entailment": 4.0, "neutral": 2.5, "contradiction": 1.0}


def sst5(folder: Folder = None) -> Splits:
    """Stanford Sentiment Treebank sentences in five classes (Socher et al. 2013)."""
    on_hub = _Files("train.jsonl", "dev.jsonl", "test.jsonl", repository="SetFit/sst5")
    return _load("SST-5", folder, SST5_LABELS, on_hub, _course("ids-sst"))


def cfimdb(folder: Folder = None) -> Splits:
    """Long film reviews in two classes (Kaushik et al. 2020). The hub has no copy, so this needs a folder."""
    return _load("CFIMDB", folder, CFIMDB_LABELS, _course("ids-cfimdb"))


def quora(folder: Folder = None) -> Splits:
    """Quora Question Pairs (Iyer, Dandekar and Csernai 2017)."""
    glue = _Files("train.tsv", "dev.tsv", "test.tsv", columns=("question1", "question2"))
    return _load("Quora", folder, QUORA_LABELS, _parquet("nyu-mll/glue", "qqp"), _course("quora"), glue)


def stsb(folder: Folder = None) -> Splits:
    """Sentence pairs scored from 0 to 5 for similarity (Cer et al. 2017)."""
    on_hub = replace(_parquet("sentence-transformers/stsb", "data"), scale=5)
    original = _Files("sts-train.csv", "sts-dev.csv", "sts-test.csv", columns=(5, 6, 4), told_by_test=True)
    glue = _Files("train.tsv", "dev.tsv", "test.tsv", columns=("sentence1", "sentence2"))
    return _load("STS", folder, (), on_hub, original, _course("sts"), glue)


def snli(folder: Folder = None) -> Splits:
    """Premises and hypotheses in three classes (Bowman et al. 2015), without the pairs that have no agreed label."""
    original = _Files("snli_1.0_train.jsonl*", "snli_1.0_dev.jsonl*", "snli_1.0_test.jsonl*")
    subset = replace(original, train="snli_train_assembled.jsonl*")
    return _load("SNLI", folder, SNLI_LABELS, _parquet("stanfordnlp/snli", "plain_text"), original, subset)


def snli_similarity(folder: Folder = None, scores: Mapping[str, float] = SNLI_SCORES) -> Splits:
    """SNLI as extra similarity data, with a score for each of its labels: the paper's phase 4."""
    require(set(scores) == set(SNLI_LABELS), f"scores needs a number for each of {listing(SNLI_LABELS)}, and no more.")
    pairs = snli(folder)
    parts = (pairs.train, pairs.dev, pairs.test)
    train, dev, test = (_relabelled(part, lambda example: float(scores[example.label])) for part in parts)
    return Splits(train, dev, test)


@dataclass(frozen=True)
class _Files:
    """One layout of a data set: a file pattern for each split, and the columns where they are not obvious."""

    train: str
    dev: str
    test: str
    columns: tuple[Column, ...] = ()
    repository: str | None = None
    scale: float = 1
    told_by_test: bool = False
    """Another layout has the same training file's name."""

    def lie_in(self, folder: Path) -> bool:
        return all(any(folder.glob(name)) for name in [self.train, *([self.test] if self.told_by_test else [])])


def _course(stem: str) -> _Files:
    return _Files(f"{stem}-train.csv", f"{stem}-dev.csv", f"{stem}-test-student.csv")


def _parquet(repository: str, subfolder: str) -> _Files:
    train, dev, test = (f"{subfolder}/{split}-*.parquet" for split in ("train", "validation", "test"))
    return _Files(train, dev, test, repository=repository)


def _load(title: str, folder: Folder, labels: tuple[str, ...], *layouts: _Files) -> Splits:
    if folder is not None:
        root = Path(folder).expanduser()
    elif (first := layouts[0]).repository is not None:
        root = hub.download(first.repository, [first.train, first.dev, first.test], kind="dataset")
    else:
        raise NotFoundError(f"{title} has no copy on the hub. Give the folder that holds {first.train}.")
    files = next((layout for layout in layouts if layout.lie_in(root)), None)
    if files is None:
        expected = listing(dict.fromkeys(layout.train for layout in layouts))
        raise NotFoundError(f"{root} does not hold {title}. Give a folder with one of: {expected}.")
    if not any(root.glob(files.dev)):
        raise NotFoundError(f"{root} has {title}'s training file but not {files.dev}. Put it beside that file.")

    def label_of(example: Example) -> Any:
        if not labels and not isinstance(example.label, str):
            return round(float(example.label) * files.scale, 6)
        if example.label in labels:
            return example.label
        if example.label in range(len(labels)):
            return labels[example.label]
        raise InputError(f"{example.origin}: {quoted(example.label)} is not a label of {title}. Restore the file.")

    def split(pattern: str) -> Split:
        paths = sorted(root.glob(pattern))
        # Several Parquet files are shards. Other matches are one file, packed and unpacked.
        parts = [_read(path, files) for path in (paths if pattern.endswith(".parquet") else paths[:1])]
        return _relabelled(sum(parts, Split()), label_of)

    return Splits(split(files.train), split(files.dev), split(files.test), labels)


def _read(path: Path, files: _Files) -> Split:
    text, text_pair, label = (*files.columns, None, None, None)[:3]
    # Some rows of the original STS Benchmark end in extra fields that name their source.
    with open_table(path, layout_for(text, long_rows=isinstance(text, int))) as table:
        return examples_of(table, choose_columns(table, text, text_pair, label, None), missing=["-", -1])


def _relabelled(examples: Sequence[Example], label_of: Callable[[Example], Any]) -> Split:
    split = Split() + examples
    changed = [
        example
        if example.label is None
        else Example(example.text, example.text_pair, label_of(example), example.id, origin=example.origin)
        for example in split
    ]
    return Split(changed, split.skipped, split.notes)
