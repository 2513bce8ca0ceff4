"""Train one encoder on several of GLUE's tasks, and print each one's standard dev score."""

import argparse

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="GLUE's folders; without it, the data comes from the hub")
parser.add_argument("--tasks", nargs="+", default=["cola", "mrpc", "stsb", "rte"])
parser.add_argument("--encoder", default="google-bert/bert-base-cased")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--frozen-layers", type=int, default=0, help="train faster by leaving the lowest as they are")
parser.add_argument("--out", help="a folder for the model; a stopped run resumes from it")
options = parser.parse_args()

data = {name: eb.data.glue(name, options.folder) for name in options.tasks}
model = eb.train(
    data,
    options.encoder,
    options.epochs,
    strategy=eb.Sum(size_exponent=1),  # The tasks are of a size, so each example comes once an epoch.
    frozen_layers=options.frozen_layers,
    probe=False,
    keep_best=None,  # Ending on the last weights keeps the dev sets out of every choice.
    out=options.out,
    resume=bool(options.out),
)
for name, splits in data.items():
    metric = splits.task["metric"]
    print(f"{name}: {metric} {100 * model.evaluate(name, splits)[metric]:.1f}")
