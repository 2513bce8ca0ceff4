"""The paper's data sets. Each loader reads a folder that the user gives, or downloads from the hub."""

from collections.abc import Mapping
from dataclasses import replace

from extrabert.data.datasets.layouts import Files, Folder, hub_parquet, load, relabelled
from extrabert.data.splits import Splits
from extrabert.errors import quote_list, require

SST5_LABELS = ("very negative", "negative", "neutral", "positive", "very positive")
CFIMDB_LABELS = ("negative", "positive")
QUORA_LABELS = ("not_duplicate", "duplicate")
SNLI_LABELS = ("entailment", "neutral", "contradiction")
SNLI_SCORES = {"entailment": 4.0, "neutral": 2.5, "contradiction": 1.0}


def sst5(folder: Folder = None) -> Splits:
    """Stanford Sentiment Treebank sentences in five classes (Socher et al. 2013)."""
    on_hub = Files("train.jsonl", "dev.jsonl", "test.jsonl", repository="SetFit/sst5")
    return load("SST-5", folder, SST5_LABELS, on_hub, _course("ids-sst"))


def cfimdb(folder: Folder = None) -> Splits:
    """Long film reviews in two classes (Kaushik et al. 2020). The hub has no copy, so this needs a folder."""
    return load("CFIMDB", folder, CFIMDB_LABELS, _course("ids-cfimdb"))


def quora(folder: Folder = None) -> Splits:
    """Quora Question Pairs (Iyer, Dandekar and Csernai 2017)."""
    glue = Files("train.tsv", "dev.tsv", "test.tsv", columns=("question1", "question2"))
    return load("Quora", folder, QUORA_LABELS, hub_parquet("nyu-mll/glue", "qqp"), _course("quora"), glue)


def stsb(folder: Folder = None) -> Splits:
    """Sentence pairs scored from 0 to 5 for similarity (Cer et al. 2017)."""
    on_hub = replace(hub_parquet("sentence-transformers/stsb", "data"), scale=5)
    original = Files("sts-train.csv", "sts-dev.csv", "sts-test.csv", columns=(5, 6, 4), told_by_test=True)
    glue = Files("train.tsv", "dev.tsv", "test.tsv", columns=("sentence1", "sentence2"))
    return load("STS", folder, (), on_hub, original, _course("sts"), glue)


def snli(folder: Folder = None) -> Splits:
    """Premises and hypotheses in three classes (Bowman et al. 2015), without the pairs that have no agreed label."""
    original = Files("snli_1.0_train.jsonl*", "snli_1.0_dev.jsonl*", "snli_1.0_test.jsonl*")
    subset = replace(original, train="snli_train_assembled.jsonl*")
    return load("SNLI", folder, SNLI_LABELS, hub_parquet("stanfordnlp/snli", "plain_text"), original, subset)


def snli_similarity(folder: Folder = None, scores: Mapping[str, float] = SNLI_SCORES) -> Splits:
    """SNLI as extra similarity data, with a score for each of its labels: the paper's phase 4."""
    require(
        set(scores) == set(SNLI_LABELS), f"scores needs a number for each of {quote_list(SNLI_LABELS)}, and no more."
    )
    pairs = snli(folder)
    parts = (pairs.train, pairs.dev, pairs.test)
    train, dev, test = (relabelled(part, lambda example: float(scores[example.label])) for part in parts)
    return Splits(train, dev, test)


def _course(stem: str) -> Files:
    return Files(f"{stem}-train.csv", f"{stem}-dev.csv", f"{stem}-test-student.csv")
