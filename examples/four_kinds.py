"""Train one encoder to tag entities, answer questions, name emotions and fill in masks, and compare with baselines."""

import argparse
from pathlib import Path

import extrabert as eb
from extrabert.data import Splits, read

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds wnut17/, squad/, goemotions/ and wikitext2/")
parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--out", help="a folder for the model and its report")
options = parser.parse_args()


def splits(folder: str, train: str, dev: str, **reading) -> Splits:
    return Splits(*(read(options.folder / folder / name, **reading) for name in (train, dev)))


emotions = (options.folder / "goemotions/labels.txt").read_text().split()
data = {
    "entities": splits("wnut17", "wnut17train.conll", "emerging.dev.conll"),
    "answers": splits("squad", "train-v1.1-subset.json.gz", "dev-v1.1.json.gz"),
    "emotions": splits("goemotions", "train.tsv.gz", "dev.tsv", text=0, label=1, label_separator=",", labels=emotions),
    "language": splits("wikitext2", "wiki.test.raw.gz", "wiki.valid.raw.gz", format="documents"),
}
model = eb.train(data, options.encoder, options.epochs, out=options.out)
for name, task in model.report.tasks.items():
    metric, score = next(iter(model.scores[name].items()))
    print(f"{name}: {metric} {score:.3f}, against {task.baseline[metric]:.3f} for the baseline")
print(model.predict("entities", ["Ann flew from Paris to London."]))
print(model.predict("answers", [("Who flew to London?", "It rained on Monday. Ann flew from Paris to London.")]))
print(model.predict("emotions", ["Thank you, I love it!"]))
print(model.predict("language", ["She was born [MASK] London."]))
