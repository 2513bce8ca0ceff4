"""Why does phase 6 fail on its main task? Run it again with one suspect removed at a time."""

from dataclasses import dataclass, replace

from experiment import Experiment
from heads import richer_tasks

import extrabert as eb


@dataclass
class Summed(eb.PCGrad):
    def weigh(self, tasks, gram, losses):
        return super().weigh(tasks, gram, losses) * len(tasks)


experiment = Experiment(__doc__)
data = experiment.three_tasks(snli=True)
papers = richer_tasks(data)


def run(title, tasks=(), strategy=eb.PCGrad, equal_batches=True):
    print(title)
    chosen = strategy(main="sentiment", equal_batches=equal_batches)
    experiment.run(papers | dict(tasks), data, chosen, epochs=7, learning_rate=1e-5)


sentiment = papers["sentiment"]
run("Normalised losses, summed", {"similarity": replace(papers["similarity"], raw_loss=False)}, Summed)
run("No batch norm", {"sentiment": replace(sentiment, head=replace(sentiment.head, batch_norm=False))})
run("Sentiment in every step", equal_batches=False)
