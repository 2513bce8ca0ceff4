"""Does `PCGrad` protect its main task? Train sentiment alone, then on as many of its examples beside the others."""

import argparse

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="the CS224N files; without it, the data comes from the hub")
parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
parser.add_argument("--steps", type=int, default=560)
parser.add_argument("--frozen-layers", type=int, default=4)
options = parser.parse_args()

sst, quora, sts = eb.data.sst5(options.folder), eb.data.quora(options.folder), eb.data.stsb(options.folder)
shared = {"max_steps": options.steps, "frozen_layers": options.frozen_layers, "learning_rate": 6e-5, "keep_best": None}
shared["probe"] = False

# At this exponent, sentiment has 13 of each step's 48 examples.
strategy = eb.PCGrad(main="sentiment", size_exponent=0.25)
data = {"sentiment": sst, "paraphrase": quora, "similarity": sts}
print(eb.train({"sentiment": sst}, options.encoder, batch_size=13, **shared).report)
print(eb.train(data, options.encoder, batch_size=48, strategy=strategy, **shared).report)
