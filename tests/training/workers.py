"""Programs that tests start as real processes: `python -m tests.training.workers NAME ARGUMENTS`."""

import itertools
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors.torch import save_file

import extrabert as eb
from extrabert import distributed
from extrabert.data import Example
from extrabert.tasks.rows import Rows
from extrabert.training.step import compute_gradients
from tests.support import (
    AtStep,
    encode,
    every_strategy,
    flat_gradient,
    rows_of,
    tagged,
    three_data,
    three_tasks,
    train,
    unseen,
    with_dev,
)

UNEVEN = (11, 5, 1)


def plain_model(tiny, device="cpu"):
    return eb.MultiTaskModel(
        eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32", dropout=0), three_tasks()
    )


def noisy_model(tiny, device="cpu"):
    """With dropout and batch norm."""
    tasks = three_tasks() | {"mood": eb.Classification(["bad", "good"], head=eb.heads.MLP(width=8))}
    return eb.MultiTaskModel(eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32"), tasks)


def shared_tasks():
    plain, mean = eb.heads.Linear(dropout=0), eb.heads.Linear(dropout=0, pooling="mean")
    return {
        "mood": eb.Classification(["bad", "good"], head=plain),
        "length": eb.Regression(head=mean),
        "words": eb.Tagging(["O", "B-good", "B-bad", "I-bad"], head=plain),
    }


def shared_data(count, seed=0):
    """Three kinds on the same texts. One task lacks every third row, and one has them in another order."""
    rows = tagged(count, seed)
    return {
        "mood": [Example(e.text, label="good" if "B-good" in e.label else "bad") for e in rows],
        "length": [Example(e.text, label=len(e.text) / 20) for at, e in enumerate(rows) if at % 3],
        "words": rows[::-1],
    }


def shared_gradients(tiny, device="cpu", **options):
    encoder = eb.BertEncoder.from_pretrained(tiny, device=device, precision="fp32", dropout=0)
    model, gradients = eb.MultiTaskModel(encoder, shared_tasks()).train(), {}
    for name, strategy in every_strategy().items():
        model.zero_grad()
        compute_gradients(model, strategy, list(Rows(encode(model, shared_data(7)))), 0, **options)
        gradients[f"{name}, on shared rows"] = flat_gradient(model)
    return gradients


def step_gradients(model, **options):
    """Each strategy's gradient on its second step, when one with state has some."""
    gradients = {}
    for name, strategy in every_strategy().items():
        for step in range(2):
            model.train().zero_grad()
            compute_gradients(model, strategy, rows_of(encode(model, three_data(UNEVEN))), step, **options)
        gradients[name] = flat_gradient(model)
    return gradients


def short_fit(model, **options):
    data = {name: eb.data.Splits(examples, unseen(examples[:3])) for name, examples in three_data((40, 16, 3)).items()}
    return train(model, data, 2, eb.PCGrad(main="mood"), batch_size=24, **options)


def together(tiny, folder, device):
    folder = Path(folder)
    if device != "cpu":
        # NCCL wants a GPU for each process. gloo lets them share one.
        torch.distributed.init_process_group("gloo")
    distributed.initialize(torch.device(device))
    rank = distributed.rank()
    sent, all_reduce = [], torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda tensor, *rest: sent.append(tensor.numel()) or all_reduce(tensor, *rest)
    model = plain_model(tiny, device)
    compute_gradients(model, eb.Sum(), rows_of(encode(model, three_data(UNEVEN))))
    torch.distributed.all_reduce = all_reduce
    gradients = step_gradients(model, tokens_per_pass=40) | shared_gradients(tiny, device, tokens_per_pass=40)
    save_file(gradients, folder / f"gradients{rank}")

    report = short_fit(plain_model(tiny, device))
    noisy = noisy_model(tiny, device)
    noisy.heads[1][1].bias.data += rank
    short_fit(noisy, callbacks=[eb.JsonLinesLog(folder / f"log{rank}")])
    noisy.save_pretrained(folder / f"a folder for each process {rank}")
    noisy.save_pretrained(folder / "model")
    eb.MultiTaskModel.from_pretrained(folder / "model", device="cpu")
    if rank == 0:
        noisy.save_pretrained(folder / "saved by the first alone")
    save_file(noisy.state_dict(), folder / f"weights{rank}")
    (folder / f"results{rank}").write_text(json.dumps({"sent": sent, "history": list(map(asdict, report.history))}))


def one_is_signalled(tiny, folder, number):
    """The last process gets a signal in the middle of the first epoch, unless `number` is 0."""
    steps, update = itertools.count(1), torch.optim.AdamW.step

    def signalling_update(self):
        if next(steps) == 2 and int(number) and distributed.rank() == distributed.world_size() - 1:
            os.kill(os.getpid(), int(number))
        update(self)

    torch.optim.AdamW.step = signalling_update
    model = noisy_model(tiny)
    short_fit(model, checkpoint=Path(folder) / "checkpoint", resume=True)
    model.save_pretrained(folder)


def with_other_data(tiny):
    train(plain_model(tiny), three_data((8 + distributed.rank(), 4, 4)))


def killed(tiny, folder, moment, count):
    """Dies at the `count`-th step, or at the `count`-th file operation of its saves."""
    torch.set_num_threads(1)

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    calls = itertools.count(1)

    def fatal(function):
        return lambda *arguments, **options: die() if next(calls) == int(count) else function(*arguments, **options)

    class Armed(AtStep):
        def on_start(self, report, total_steps):
            self.step = report.steps + int(count) if moment == "step" else None
            if moment == "save":
                os.fsync, Path.replace, Path.write_text = map(fatal, (os.fsync, Path.replace, Path.write_text))

    model = noisy_model(tiny)
    options = {"batch_size": 16, "checkpoint_minutes": 0 if moment == "save" else 5, "callbacks": [Armed(None, die)]}
    train(model, with_dev(three_data()), 50, eb.Uncertainty(), checkpoint=folder, resume=True, **options)
    model.save_pretrained(folder)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
