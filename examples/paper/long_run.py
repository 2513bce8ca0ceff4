"""Our most accurate recipe for the paper's three tasks. A stopped run carries on when it is started again."""

import argparse
from dataclasses import replace

import extrabert as eb
from extrabert.data import Splits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="the CS224N files; without it, the data comes from the hub")
parser.add_argument("--encoder", default="FacebookAI/roberta-base")
parser.add_argument("--steps", type=int, default=2400, help="of 64 examples")
parser.add_argument("--frozen-layers", type=int, default=4)
parser.add_argument("--learning-rate", type=float, default=6e-5)
parser.add_argument("--out", default="model")
options = parser.parse_args()

sst, quora, sts = eb.data.sst5(options.folder), eb.data.quora(options.folder), eb.data.stsb(options.folder)
turned = [replace(pair, text=pair.text_pair, text_pair=pair.text) for pair in sts.train]
head = eb.heads.Linear(pooling="mean")
model = eb.train(
    {"sentiment": sst, "paraphrase": quora, "similarity": Splits([*sts.train, *turned], sts.dev)},
    options.encoder,
    tasks={
        "sentiment": eb.Classification(sst.labels, head=head),
        "paraphrase": eb.Classification(quora.labels, head=head),
        "similarity": eb.Regression(0, 5, head=head),
    },
    probe=False,
    # Two passes over the small tasks, for fear of overfitting. Other counts are untried.
    strategy=eb.Sum(extra_passes=1.2),
    batch_size=64,
    max_steps=options.steps,
    frozen_layers=options.frozen_layers,
    learning_rate=options.learning_rate,
    # Dev is scored once, on the last weights.
    evaluate_every=options.steps,
    out=options.out,
    resume=True,
)
print(model.report or "That run has already finished.")
print(
    "On the whole dev sets:", model.evaluate_all({"sentiment": sst, "paraphrase": quora, "similarity": sts}), sep="\n"
)
