"""Seven public data sets, cut to a size that two cores train on in minutes, as JSON Lines files."""

import json
import random
from dataclasses import replace
from pathlib import Path

from common import data_folder

import extrabert as eb
from extrabert.data import Example, read

KINDS = {
    "banking77": "classification",
    "hwu64": "classification",
    "snips": "classification",
    "sst5": "classification",
    "goemotions": "multi_label",
    "sts": "regression",
    "mrpc": "classification",
}
TEXTS, PAIRS = 3000, 2000


def parts(name: str) -> dict[str, list[Example]]:
    """`train` and `dev` are a sample of the public training set, and `tuning` is more of it. `test` is public."""
    train, test = map(list, _public_splits(name))
    random.Random(0).shuffle(train)
    size = PAIRS if train[0].is_pair else TEXTS
    dev_end = size + size // 10
    return {"train": train[:size], "dev": train[size:dev_end], "tuning": train[dev_end:][:2000], "test": test}


def write(examples: list[Example], path: Path) -> Path:
    rows = ({"text": e.text, **({"text_pair": e.text_pair} if e.is_pair else {}), "label": e.label} for e in examples)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def _public_splits(name: str):
    root = data_folder()
    match name:
        case "banking77" | "hwu64":
            label = "intent" if name == "hwu64" else "category"
            return [read(root / name / f"{part}.csv", label=label) for part in ("train", "test")]
        case "snips":
            splits = (
                read(root / f"snips/{part}.jsonl.gz", label="intent", text="tokens") for part in ("train", "test")
            )
            return [[Example(e.text, label=e.label) for e in split] for split in splits]
        case "goemotions":
            names = (root / "goemotions/labels.txt").read_text().split()
            options = {"text": 0, "label": 1, "label_separator": ",", "labels": names}
            return [read(root / "goemotions" / file, **options) for file in ("train.tsv.gz", "test.tsv")]
        case "sts":
            sts = eb.data.stsb(root / "stsbenchmark")
            return sts.train, sts.test
        case "mrpc":
            train = eb.data.glue("mrpc", root / "glue").train
            test = read(root / "glue/MRPC/msr_paraphrase_test.txt", text="#1 String", text_pair="#2 String", label=0)
            return train, [replace(e, label=("not_equivalent", "equivalent")[e.label]) for e in test]
    sst = eb.data.sst5(root / "cs224n")
    return sst.train, sst.dev
