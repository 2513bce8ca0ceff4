"""Phase 1: linear heads, with only sentiment trained."""

from experiment import Experiment
from heads import linear_tasks

import extrabert as eb

experiment = Experiment(__doc__)
data = experiment.three_tasks()
experiment.run(linear_tasks(data), data, eb.Sequential(), epochs=10, learning_rate=1e-5, trained=["sentiment"])
