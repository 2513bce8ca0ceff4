"""Our side of each race, through the public API with its defaults."""

import numpy as np
from race import Laps

import extrabert as eb


class _EachRound(eb.Callback):
    def __init__(self, steps, lap):
        self.steps, self.lap = steps, lap

    def on_step(self, step, progress):
        if step % self.steps == 0:
            self.lap()


def _model(setup, tasks, precision=None):
    encoder = eb.BertEncoder.from_pretrained(setup.folder, precision=precision or setup.precision)
    encoder.flash_attention, encoder.cuda_graphs = setup.flash, setup.graphs
    if setup.compiled:
        encoder.compile()
    return eb.MultiTaskModel(encoder, tasks)


def train(setup, tasks, batches):
    """The same examples as the peer's, but in random batches."""
    data = {name: [example for batch in parts for example in batch] for name, parts in batches.items()}
    size = sum(len(parts[0]) for parts in batches.values())
    model, steps = _model(setup, tasks), sum(map(len, data.values())) // size

    def run(lap):
        trainer = eb.MultiTaskTrainer(model, batch_size=size, progress=False, callbacks=[_EachRound(steps, lap)])
        trainer.fit(data, epochs=setup.repeats + 2)

    return Laps(run)


def predict(setup, tasks, inputs):
    model = _model(setup, tasks)
    return lambda: len(model.predict_all(inputs, list(tasks)))


def score_pairs(setup, groups, precision=None):
    """Each group is one call. The head is the one that `peers.save_scorer` gave the others."""
    model = eb.MultiTaskModel.from_pretrained(setup.scorer, precision=precision or setup.precision, task="score")
    model.encoder.flash_attention, model.encoder.cuda_graphs = setup.flash, setup.graphs
    return lambda: np.concatenate([model.predict("score", group) for group in groups])


def embed(setup, texts):
    encoder = eb.BertEncoder.from_pretrained(setup.folder, precision=setup.precision)
    return lambda: encoder.embed(texts)
