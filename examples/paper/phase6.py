"""Phase 6: as phase 5, but the other tasks' gradients lose what conflicts with sentiment's."""

from experiment import Experiment
from heads import richer_tasks

import extrabert as eb

experiment = Experiment(__doc__)
data = experiment.three_tasks(snli=True)
experiment.run(richer_tasks(data), data, eb.PCGrad(main="sentiment", equal_batches=True), epochs=7, learning_rate=1e-5)
