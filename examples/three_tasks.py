"""Train one encoder on the paper's three tasks, and print its dev scores."""

import argparse

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", help="the CS224N files; without it, the data comes from the hub")
parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--pcgrad", action="store_true", help="protect sentiment from conflicting gradients")
parser.add_argument("--out", help="a folder to save the model in")
options = parser.parse_args()

sst, quora, sts = eb.data.sst5(options.folder), eb.data.quora(options.folder), eb.data.stsb(options.folder)
tasks = {
    "sentiment": eb.Classification(sst.labels),
    "paraphrase": eb.Classification(quora.labels),
    "similarity": eb.Regression(0, 5),
}
model = eb.MultiTaskModel(eb.BertEncoder.from_pretrained(options.encoder), tasks, seed=options.seed)
strategy = eb.PCGrad(main="sentiment") if options.pcgrad else eb.Sum()
trainer = eb.MultiTaskTrainer(model, strategy, seed=options.seed)
print(trainer.fit({"sentiment": sst, "paraphrase": quora, "similarity": sts}, epochs=options.epochs))
if options.out:
    model.save_pretrained(options.out)
