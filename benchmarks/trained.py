"""Trained models that several benchmarks share. They are kept in a folder, so that each is trained once."""

import random
from pathlib import Path

from common import SMALL, data_folder

import extrabert as eb
from extrabert.data import Splits, read_tasks

ENCODERS = {
    "small": SMALL,
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "base": "google-bert/bert-base-uncased",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}
COLUMNS = ["intent", "scenario", "action"]


def hwu64() -> dict[str, Splits]:
    """Dev is a tenth of the public training set."""
    train, test = (read_tasks(data_folder() / f"hwu64/{part}.csv", label=COLUMNS) for part in ("train", "test"))
    return {name: _with_dev(train[name].train, test[name].train) for name in COLUMNS}


def sst_and_sts() -> dict[str, Splits]:
    """SST-5's public dev set is its test set here, as its own test labels are not at hand."""
    sst, sts = eb.data.sst5(data_folder() / "cs224n"), eb.data.stsb(data_folder() / "stsbenchmark")
    return {"sst5": _with_dev(sst.train, sst.dev), "sts": _with_dev(sts.train, sts.test)}


def model(folder: Path, encoder: str, data: dict[str, Splits], name: str) -> Path:
    """With `eb.train`'s defaults."""
    out = folder / f"{name}-{encoder}"
    if not (out / "extrabert.json").exists():
        eb.train(data, ENCODERS[encoder], out=out, overwrite=True, progress=False)
    return out


def _with_dev(train, test) -> Splits:
    rows = list(train)
    random.Random(0).shuffle(rows)
    return Splits(rows[len(rows) // 10 :], rows[: len(rows) // 10], list(test))
