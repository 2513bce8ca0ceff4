"""Our recipe for a base-size encoder when there is time for less than an epoch."""

import argparse

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="the CS224N files; without it, the data comes from the hub")
parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--frozen-layers", type=int, default=4, help="saves a quarter of each step")
parser.add_argument("--learning-rate", type=float, default=6e-5)
parser.add_argument("--out", help="a folder to save the model in")
options = parser.parse_args()

sst, quora, sts = eb.data.sst5(options.folder), eb.data.quora(options.folder), eb.data.stsb(options.folder)
model = eb.train(
    {"sentiment": sst, "paraphrase": quora, "similarity": sts},
    options.encoder,
    minutes=options.minutes,
    # The small tasks get more of each step than by default: the run ends before they can overfit.
    strategy=eb.Sum(size_exponent=0.5, extra_passes=9),
    frozen_layers=options.frozen_layers,
    learning_rate=options.learning_rate,
    probe=False,
    keep_best=None,
)
print(model.report)
print("On the whole dev sets:")
print(model.evaluate_all({"sentiment": sst, "paraphrase": quora, "similarity": sts}))
if options.out:
    model.save_pretrained(options.out)
