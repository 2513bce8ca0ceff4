"""Time whole processes that train and then predict, in Python and on the command line. Linux only."""

import argparse
import json
import tempfile
from pathlib import Path

from common import FAMILIES, SMALL, data_folder
from reading import measure

TRAIN = """import json, extrabert as eb
job = json.loads(sys.argv[1])
kinds = {name: task.pop("kind") for name, task in job["tasks"].items()}
data = {name: eb.data.read(task.pop("file"), **task) for name, task in job.pop("tasks").items()}
strategy = job.pop("strategy", {"name": "sum"})
eb.train(data, tasks=kinds, strategy=eb.gradients.STRATEGIES.find(strategy.pop("name"))(**strategy), **job)"""
PREDICT = """import json, extrabert as eb
model = eb.MultiTaskModel.from_pretrained(sys.argv[1])
model.predict(sys.argv[2], [tuple(json.loads(line).values()) if "text_pair" in line else json.loads(line)["text"]
                            for line in open(sys.argv[3])])"""
COMMAND = "from extrabert.cli import main; main()"

KINDS = {
    "classification": {"file": "cs224n/ids-sst-dev.csv"},
    "regression": {"file": "cs224n/sts-dev.csv"},
    "multi_label": {"file": "goemotions/dev.tsv", "text": 0, "label": 1, "label_separator": ","},
    "tagging": {"file": "wnut17/emerging.dev.conll"},
    "question_answering": {"file": "squad/dev-v2.0-half.json.gz"},
    "masked_lm": {"file": "wikitext2/wiki.valid.raw.gz", "format": "documents"},
    "next_sentence": {"file": "wikitext2/wiki.valid.raw.gz", "format": "documents"},
}
PAIRS = {"regression", "question_answering", "next_sentence"}


def job(*kinds, encoder=SMALL, max_steps=100, **options):
    tasks = {kind: KINDS[kind] | {"kind": kind, "file": str(data_folder() / KINDS[kind]["file"])} for kind in kinds}
    return {"encoder": encoder, "max_steps": max_steps, "tasks": tasks, "overwrite": True, **options}


def toml_lines(table, prefix=""):
    for key, value in table.items():
        yield from (
            toml_lines(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else [f"{prefix}{key} = {json.dumps(value)}"]
        )


def time_both(title, job, folder, rows):
    task, model, texts = next(iter(job["tasks"])), folder / "model", folder / "texts.jsonl"
    (folder / "job.toml").write_text("\n".join(toml_lines(job)))
    lines = (data_folder() / "goemotions/test.tsv").read_text(encoding="utf-8").splitlines()[:rows]
    with texts.open("w") as file:
        for text in (line.partition("\t")[0] + " [MASK]" * (task == "masked_lm") for line in lines):
            print(json.dumps({"text": text, "text_pair": text} if task in PAIRS else {"text": text}), file=file)
    timings = [
        measure(TRAIN, json.dumps(job | {"out": str(model)})),
        measure(COMMAND, "train", folder / "job.toml", "--out", model),
        measure(PREDICT, model, task, texts),
        measure(COMMAND, "predict", model, texts, "--task", task),
    ]
    print("", title, *timings, "", sep=" | ", flush=True)


strategies = [
    {"name": "sum"},
    {"name": "sequential"},
    {"name": "pcgrad", "main": "classification"},
    {"name": "uncertainty"},
    {"name": "torchjd", "weighting": "UPGrad"},
]
CASES = {
    "kinds": {kind: job(kind) for kind in KINDS},
    "strategies": {each["name"]: job("classification", "regression", strategy=each) for each in strategies},
    "families": {name: job("classification", encoder=name, max_steps=3) for name in FAMILIES},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(CASES)}; by default all")
print("| | Train, Python | Train, command | Predict, Python | Predict, command |\n|---|---|---|---|---|")
for group in parser.parse_args().groups or CASES:
    for title, case in CASES[group].items():
        with tempfile.TemporaryDirectory() as name:
            time_both(title, case, Path(name), 100 if group == "families" else 1000)
