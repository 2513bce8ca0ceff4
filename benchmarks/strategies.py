"""Time a projected BERT-base step of 32 examples of each of three tasks beside a summed one, with peak memory."""

import argparse
import statistics

import torch
from common import hardware, in_turn, paper_data, paper_tasks, peak_memory, random_bert_base, spread

import extrabert as eb
from extrabert.training.optimizer import Optimizer
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30 if torch.cuda.is_available() else 2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    data = paper_data()
    model = eb.MultiTaskModel(random_bert_base(), paper_tasks(data)).train()
    optimizer, tokenizer = Optimizer(model, Settings()), model.encoder.tokenizer
    steps = [
        {
            name: task.encode(data[name].train[at::97][:32], tokenizer, labelled=True)
            for name, task in model.tasks.items()
        }
        for at in range(options.steps)
    ]
    strategies = {"summed": eb.Sum(), "projected": eb.PCGrad(main="sentiment")}
    peaks = {}

    def run_of(name):
        def run():
            peak_memory(reset=True)
            for index, step in enumerate(steps):
                compute_gradients(
                    model, strategies[name], [{task: item} for task in step for item in step[task]], index
                )
                optimizer.update(0.5)
            peaks[name] = peak_memory()

        return run

    timings = in_turn({name: run_of(name) for name in strategies}, options.repeats)
    print(f"{hardware(model.encoder)}. Milliseconds a step, median (range):")
    for name, times in timings.items():
        print(f"  {name}: {spread([1000 * time / options.steps for time in times])}, peak {peaks[name]:.1f} GB")
    summed, projected = map(statistics.median, timings.values())
    print(f"A projected step costs {projected / summed:.2f}x a summed one.")


if __name__ == "__main__":
    main()
