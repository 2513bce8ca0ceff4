"""Train with extrabert's defaults, and then with one thing changed."""

from dataclasses import replace

import ideas
from experiment import Experiment

import extrabert as eb
from extrabert.heads import Linear, Siamese

experiment = Experiment(__doc__, saves=False, papers_rates=False)
usual = experiment.three_tasks()
sentiment, paraphrase = usual["sentiment"].labels, usual["paraphrase"].labels
defaults = {
    "sentiment": eb.Classification(sentiment),
    "paraphrase": eb.Classification(paraphrase),
    "similarity": eb.Regression(0, 5),
}


def run(title, tasks=(), data=usual, averaged=False, **settings):
    model = experiment.model(defaults | dict(tasks))
    callbacks = [ideas.Averaging(model)] if averaged else []
    options = experiment.options
    settings |= {"seed": options.seed, "batch_size": options.batch_size, "keep_best": None, "callbacks": callbacks}
    trainer = eb.MultiTaskTrainer(model, **settings)
    # Equal steps, so that more data is not also more training.
    steps = (options.epochs or 2) * sum(len(splits.train) for splits in usual.values()) // options.batch_size + 1
    report = trainer.fit({name: splits.train for name, splits in data.items()}, max_steps=steps)
    print(f"{title} ({report.seconds:.0f} s)\n{model.evaluate_all(usual)}", flush=True)


snli = experiment.load(eb.data.snli, "snli")
run("Defaults")
run("Siamese pairs", {name: replace(defaults[name], head=Siamese()) for name in ("paraphrase", "similarity")})
run("Annealed sampling", strategy=ideas.Annealed())
either_way = {"paraphrase": ideas.EitherWayClassification(paraphrase), "similarity": ideas.EitherWayRegression(0, 5)}
run("Pairs in either order", either_way)
run("SNLI as a task", {"snli": eb.Classification(snli.labels)}, usual | {"snli": snli})
run("SNLI as similarity", data=experiment.three_tasks(snli=True))
run("Ordinal loss", {"sentiment": ideas.Ordinal(sentiment)})
run("Mean pooling", {name: replace(task, head=Linear(pooling="mean")) for name, task in defaults.items()})
run("Layer-wise decay", layer_decay=0.8)
run("Averaged weights", averaged=True)
run("R-Drop", {"sentiment": ideas.RDrop(sentiment), "paraphrase": ideas.RDrop(paraphrase)})
