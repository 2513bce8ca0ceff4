"""Phase 5: each step adds the losses of a batch of every task, and a task that runs out sits out."""

from experiment import Experiment
from heads import richer_tasks

import extrabert as eb

experiment = Experiment(__doc__)
data = experiment.three_tasks(snli=True)
experiment.run(richer_tasks(data), data, eb.Sum(equal_batches=True), epochs=7, learning_rate=1e-5)
