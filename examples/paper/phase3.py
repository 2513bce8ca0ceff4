"""Phase 3: richer heads."""

from experiment import Experiment
from heads import richer_tasks

import extrabert as eb

experiment = Experiment(__doc__)
data = experiment.three_tasks()
experiment.run(richer_tasks(data), data, eb.Sequential(), epochs=7, learning_rate=5e-6)
