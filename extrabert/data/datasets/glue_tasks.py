"""GLUE's nine tasks (Wang et al. 2018)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from extrabert.data.cells import alphanumeric
from extrabert.data.datasets.layouts import Files, Folder, hub_parquet, load
from extrabert.data.datasets.paper import QUORA_LABELS, SNLI_LABELS
from extrabert.data.splits import Splits
from extrabert.data.tables.columns import Column
from extrabert.errors import require, require_choice


@dataclass(frozen=True)
class _Task:
    title: str
    """Also the name of its folder in GLUE's own download."""
    columns: tuple[Column | None, ...]
    labels: tuple[str, ...]
    metric: str = "accuracy"
    test_columns: tuple[Column | None, ...] | None = None


_SENTENCES, _STRINGS = ("sentence1", "sentence2"), ("#1 String", "#2 String")
_TASKS = {
    "cola": _Task("CoLA", (3, None, 1), ("unacceptable", "acceptable"), "matthews", test_columns=("sentence",)),
    "sst2": _Task("SST-2", ("sentence",), ("negative", "positive")),
    "mrpc": _Task("MRPC", (*_STRINGS, "Quality"), ("not_equivalent", "equivalent"), "f1", test_columns=_STRINGS),
    "qqp": _Task("QQP", ("question1", "question2"), QUORA_LABELS, "f1"),
    "stsb": _Task("STS-B", _SENTENCES, (), "pearson"),
    "mnli": _Task("MNLI", _SENTENCES, SNLI_LABELS),
    "qnli": _Task("QNLI", ("question", "sentence"), ("entailment", "not_entailment")),
    "rte": _Task("RTE", _SENTENCES, ("entailment", "not_entailment")),
    "wnli": _Task("WNLI", _SENTENCES, ("not_entailment", "entailment")),
}


def glue(name: str, folder: Folder = None, *, mismatched: bool = False) -> Splits:
    """One of cola, sst2, mrpc, qqp, stsb, mnli, qnli, rte and wnli. The result's `task["metric"]` is GLUE's.

    Args:
        folder: The task's own folder, or the one that holds all of GLUE's.
        mismatched: For MNLI, take the dev and test sets from genres that training lacks.
    """
    require_choice("GLUE task", name := alphanumeric(str(name)), _TASKS)
    require(name == "mnli" or not mismatched, "Only MNLI has mismatched sets. Leave mismatched= out.")
    task = _TASKS[name]
    genres = ("_mismatched" if mismatched else "_matched") if name == "mnli" else ""
    on_hub = hub_parquet("nyu-mll/glue", name, genres)
    original = Files("train.tsv", f"dev{genres}.tsv", f"test{genres}.tsv", task.columns, test_columns=task.test_columns)
    if folder is not None and (own := Path(folder).expanduser() / task.title / original.dev).exists():
        folder = own.parent
    splits = load(task.title, folder, task.labels, on_hub, original)

    options: dict[str, Any] = {"kind": "classification"} if task.labels else {"kind": "regression", "low": 0, "high": 5}
    if task.metric == "f1":
        options["positive"] = task.labels[1]
    return replace(splits, task=options | {"metric": task.metric})
