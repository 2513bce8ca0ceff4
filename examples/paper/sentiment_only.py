"""The paper's baselines: a linear head for SST-5, and another model for CFIMDB, which needs the folder."""

from experiment import Experiment

import extrabert as eb

experiment = Experiment(__doc__)
out = experiment.options.out
for loader in (eb.data.sst5, eb.data.cfimdb):
    name, splits = loader.__name__, experiment.load(loader)
    experiment.options.out = out and out / name
    task = eb.Classification(splits.labels, head=eb.heads.Linear(pooling="pooler"))
    experiment.run({name: task}, {name: splits}, eb.Sum(), epochs=10, learning_rate=1e-5)
