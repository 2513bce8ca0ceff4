"""Phase 4: SNLI as extra similarity data."""

from experiment import Experiment
from heads import richer_tasks

import extrabert as eb

experiment = Experiment(__doc__)
data = experiment.three_tasks(snli=True)
experiment.run(richer_tasks(data), data, eb.Sequential(), epochs=7, learning_rate=1e-5)
