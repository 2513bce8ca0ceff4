"""Why does phase 6 fail on its main task? Watch it happen, and run it again with one suspect removed at a time."""

import math
from dataclasses import dataclass, replace

import torch
from experiment import Experiment
from heads import richer_tasks

import extrabert as eb

experiment = Experiment(__doc__, saves=False)
data = experiment.three_tasks(snli=True)
papers = richer_tasks(data)


@dataclass
class Summed(eb.PCGrad):
    def weigh(self, tasks, gram, losses):
        return super().weigh(tasks, gram, losses) * len(tasks)


class AsSentimentRunsOut(eb.Callback):
    def __init__(self, model):
        self.model = model

    def on_step(self, step, progress):
        if step == math.ceil(len(data["sentiment"].train) / (experiment.options.batch_size // len(data))):
            show_sentiment(self.model, f"at step {step}, when it has run out")


def show_sentiment(model, moment):
    print(f"Sentiment {moment}: {model.evaluate('sentiment', data['sentiment'])['accuracy']:.3f}", flush=True)


def take_statistics_again(model):
    """The head's statistics date from sentiment's last step, and the encoder has moved on since."""
    vectors = torch.from_numpy(model.encoder.embed(data["sentiment"].train[:2000], pooling="pooler"))
    torch.optim.swa_utils.update_bn([vectors], model.head("sentiment"), model.encoder.device)


def run(title, tasks=(), strategy=eb.PCGrad, equal_batches=True):
    print(title)
    tasks, chosen = papers | dict(tasks), strategy(main="sentiment", equal_batches=equal_batches)
    watcher = AsSentimentRunsOut if equal_batches else None
    model = experiment.run(tasks, data, chosen, epochs=7, learning_rate=1e-5, watcher=watcher)
    if tasks["sentiment"].head.batch_norm:
        take_statistics_again(model)
        show_sentiment(model, "with batch norm's statistics taken again")


sentiment = papers["sentiment"]
run("As in the paper")
run("Normalised losses, summed", {"similarity": replace(papers["similarity"], raw_loss=False)}, Summed)
run("No batch norm", {"sentiment": replace(sentiment, head=replace(sentiment.head, batch_norm=False))})
run("Sentiment to the end, as by default", equal_batches=False)
