"""Time BERT-base training steps of 32 joint examples of each of three tasks, beside `transformers`.

Both sides get the same examples, tokenized beforehand, and the same precision, dropout, clipping and fused AdamW.
Ours come in random batches. Theirs are sorted by length, as `group_by_length` does, and are timed both ways that a
user could run them: a pass for each task, and one padded pass for all.
"""

import argparse
import random
import statistics
import tempfile

import torch
import transformers
from common import hardware, in_turn, paper_data, paper_tasks, random_bert_base, spread
from torch.nn import functional

import extrabert as eb
from extrabert.training.optimizer import Optimizer
from extrabert.training.settings import Settings
from extrabert.training.step import compute_gradients

PER_TASK = 32


def sorted_batches(examples, tokenizer, steps, rng):
    """Evenly spaced batches from the whole set sorted by length: all but free of padding, and of typical length."""
    columns = [list(column) for column in zip(*(example.texts for example in examples), strict=True)]
    lengths = [len(ids) for ids in tokenizer(*columns).input_ids]
    ordered = [examples[index] for index in sorted(range(len(examples)), key=lengths.__getitem__)]
    starts = [int((step + 0.5) / steps * (len(ordered) - PER_TASK)) for step in range(steps)]
    return [ordered[start : start + PER_TASK] for start in rng.sample(starts, steps)]


def our_run(model, batches, rng):
    steps = [{} for _ in next(iter(batches.values()))]
    for name, parts in batches.items():
        examples = [example for part in parts for example in part]
        encoded = model.tasks[name].encode(rng.sample(examples, len(examples)), model.encoder.tokenizer, labelled=True)
        for index, step in enumerate(steps):
            step[name] = encoded[index * PER_TASK : (index + 1) * PER_TASK]
    optimizer = Optimizer(model.train(), Settings())

    def run():
        for index, step in enumerate(steps):
            compute_gradients(model, eb.Sum(), step, index)
            optimizer.update(0.5)

    return run


def their_run(folder, tokenizer, ours, batches, one_pass):
    device, tasks = ours.encoder.device, ours.tasks
    bert = transformers.AutoModel.from_pretrained(folder, attn_implementation="sdpa", add_pooling_layer=False)
    heads = torch.nn.ModuleDict({name: task.build(ours.encoder) for name, task in tasks.items()})
    model = torch.nn.ModuleList([bert, heads]).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 4e-5, fused=True)

    steps = []
    for parts in zip(*batches.values(), strict=True):
        rows = [[dict(tokenizer(*example.texts)) for example in part] for part in parts]
        groups = [[row for part in rows for row in part]] if one_pass else rows
        targets = [[task.target(e.label) for e in part] for task, part in zip(tasks.values(), parts, strict=True)]
        inputs = [tokenizer.pad(group, return_tensors="pt").to(device) for group in groups]
        steps.append((inputs, [torch.tensor(values, device=device) for values in targets]))

    def run():
        for inputs, targets in steps:
            with torch.autocast(device.type, torch.bfloat16, enabled=ours.encoder.precision == "bf16"):
                vectors = torch.cat([bert(**group).last_hidden_state[:, 0] for group in inputs])
            outputs = [head(rows) for head, rows in zip(heads.values(), vectors.float().split(PER_TASK), strict=True)]
            sum(
                functional.mse_loss(output[:, 0], target)
                if target.is_floating_point()
                else functional.cross_entropy(output, target)
                for output, target in zip(outputs, targets, strict=True)
            ).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40 if torch.cuda.is_available() else 3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--flash", action="store_true", help="use variable-length flash attention on CUDA")
    options = parser.parse_args()

    transformers.logging.set_verbosity_error()
    data, rng = paper_data(), random.Random(0)
    model = eb.MultiTaskModel(random_bert_base(options.precision), paper_tasks(data))
    with tempfile.TemporaryDirectory() as folder:
        model.encoder.save_pretrained(folder)
        model.encoder.flash_attention = options.flash
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        batches = {name: sorted_batches(s.train[:8000], tokenizer, options.steps, rng) for name, s in data.items()}
        runs = {
            "extrabert": our_run(model, batches, rng),
            "transformers, a pass for each task": their_run(folder, tokenizer, model, batches, one_pass=False),
            "transformers, one pass for all": their_run(folder, tokenizer, model, batches, one_pass=True),
        }
        timings = in_turn(runs, options.repeats)

    print(f"{hardware(model.encoder)}, transformers {transformers.__version__}. Examples a second, median (range):")
    for name, times in timings.items():
        print(f"  {name}: {spread([options.steps * PER_TASK * len(data) / time for time in times])}")
    ours, *theirs = map(statistics.median, timings.values())
    print(f"extrabert is {min(theirs) / ours:.2f}x as fast as the faster peer.")


if __name__ == "__main__":
    main()
