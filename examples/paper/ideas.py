"""Ideas that might beat the defaults, each written as a user would write it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

import extrabert as eb


@dataclass
class Annealed(eb.Strategy):
    """Tasks share the first epoch by size, and the last one almost equally (Stickland and Murray 2019)."""

    def plan(self, sizes, batch_size, epoch, epochs):
        exponent = 1 - 0.8 * epoch / max(1, epochs - 1)
        return eb.Sum(size_exponent=exponent).plan(sizes, batch_size, epoch, epochs)


class EitherWay:
    """Each draw of a pair takes its texts in a random order."""

    def encode(self, examples, tokenizer, *, labelled):
        given = super().encode(examples, tokenizer, labelled=labelled)
        if not labelled:
            return given
        turned = [replace(example, text=example.text_pair, text_pair=example.text) for example in examples]
        others = super().encode(turned, tokenizer, labelled=True)
        return [replace(item, context=other) for item, other in zip(given, others, strict=True)]

    def augment(self, encoded, random):
        return encoded.context if random.random() < 0.5 else encoded


@eb.register_task("either_way_classification")
class EitherWayClassification(EitherWay, eb.Classification): ...


@eb.register_task("either_way_regression")
class EitherWayRegression(EitherWay, eb.Regression): ...


@eb.register_task("ordinal")
class Ordinal(eb.Classification):
    """A far class costs more than a near one: this adds the squared distance between the cumulative distributions."""

    def loss(self, outputs, targets):
        gap = (outputs.softmax(1) - functional.one_hot(targets, self.outputs)).cumsum(1)
        return super().loss(outputs, targets) + gap.square().sum()


@eb.register_task("r_drop")
class RDrop(eb.Classification):
    """Each example is read twice, and the two answers are pulled together (Liang et al. 2021)."""

    def augment(self, encoded, random):
        return replace(encoded, sequences=encoded.sequences * 2, targets=np.repeat(encoded.targets, 2))

    def loss(self, outputs, targets):
        first, second = outputs.log_softmax(1).unflatten(0, (-1, 2)).unbind(1)
        return (super().loss(outputs, targets) + ((first.exp() - second.exp()) * (first - second)).sum()) / 2


class Averaging(eb.Callback):
    """Ends the run on the mean of the weights over its last third."""

    def __init__(self, model):
        self.model, self.average = model, torch.optim.swa_utils.AveragedModel(model)

    def on_step(self, step, progress):
        if progress > 2 / 3 and step % 10 == 0:
            self.average.update_parameters(self.model)
        if progress == 1 and self.average.n_averaged:
            self.model.load_state_dict(self.average.module.state_dict())
