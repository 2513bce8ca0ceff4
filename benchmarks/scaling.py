"""Examples a second of `fit`, and the bytes that a step sends. Run it alone, and under torchrun."""

import argparse
import time

import torch
from common import SMALL, hardware, paper_data, paper_tasks, random_bert_base

import extrabert as eb
from extrabert import distributed


class Meter(eb.Callback):
    """Counts from the end of the first step, which allocates the optimiser's state."""

    def __init__(self):
        self.sent, all_reduce = 0, torch.distributed.all_reduce

        def counted(tensor, *arguments):
            self.sent += tensor.nbytes
            return all_reduce(tensor, *arguments)

        torch.distributed.all_reduce = counted

    def on_step(self, step, progress):
        if step == 1:
            self.sent, self.start = 0, time.perf_counter()
        self.seconds = time.perf_counter() - self.start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="use the small encoder, not BERT-base")
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()

    data, meter = paper_data(), Meter()
    encoder = eb.BertEncoder.from_pretrained(SMALL) if options.small else random_bert_base()
    model = eb.MultiTaskModel(encoder, paper_tasks(data))
    for strategy in (eb.Sum(), eb.PCGrad(main="sentiment")):
        trainer = eb.MultiTaskTrainer(model, strategy, callbacks=[meter], progress=False)
        trainer.fit({name: splits.train[:6000] for name, splits in data.items()}, max_steps=options.steps + 1)
        if distributed.is_main():
            print(
                f"{distributed.world_size()} x ({hardware(model.encoder)}), {type(strategy).__name__}: "
                f"{32 * options.steps / meter.seconds:.1f} examples/s, {meter.sent / options.steps / 1e6:.1f} MB a step"
            )


if __name__ == "__main__":
    main()
