"""Tasks together against each alone, and a task that is added later against a model of its own."""

import argparse
import logging
import random
import statistics
from dataclasses import replace

from common import data_folder, hardware, in_turn, paper_data

import extrabert as eb
from extrabert.data import Splits, read


def other_data() -> dict[str, Splits]:
    data = {name: eb.data.glue(name, data_folder() / "glue") for name in ("cola", "mrpc", "rte")}
    banking = Splits(*(read(data_folder() / f"banking77/{part}.csv") for part in ("train", "test")))
    return {"banking77": banking, **data}


def cut(splits: Splits, rows: int | None) -> Splits:
    train = random.Random(0).sample(list(splits.train), len(splits.train))
    return replace(splits, train=train[:rows], dev=list(splits.dev)[:4000])


def compare(data: dict[str, Splits], options: argparse.Namespace) -> None:
    print(eb.compare(data, options.encoder, seeds=options.seeds, own_layers=options.own_layers, progress=False))


def later(data: dict[str, Splits], options: argparse.Namespace) -> None:
    """Every other task is added to a model of the first."""
    first, *others = data
    model = eb.train({first: data[first]}, options.encoder, progress=False)
    texts = [example.input for example in data[first].dev[:500]]
    before = model.predict(first, texts, probabilities=True)
    print(
        "| Added task | Its own layers | Dev score | In a model of its own | With a head alone |\n|---|---|---|---|---|"
    )
    for name in others:
        alone = eb.train({name: data[name]}, options.encoder, progress=False)
        head = eb.train({name: data[name]}, model.encoder, frozen=True, progress=False)
        eb.train({name: data[name]}, model, progress=False)
        scores = " | ".join(f"{each.tasks[name].headline(each.scores[name]):.3f}" for each in (model, alone, head))
        print(f"| {name} | {model.own_layers[name]} | {scores} |", flush=True)
    print(f"The old probabilities are identical: {model.predict(first, texts, probabilities=True) == before}.")
    seconds = in_turn({"one": lambda: model.predict(first, texts), "all": lambda: model.predict_all(texts)}, 3)
    ratio = statistics.median(seconds["all"]) / statistics.median(seconds["one"])
    print(f"All tasks that take single texts cost {ratio:.2f} times the first.")


def main():
    cases, suites = {"compare": compare, "later": later}, {"paper": paper_data, "other": other_data}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--tasks", nargs="+", help="only these, in this order")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", type=int, help="cut each training set to this size")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--own-layers", type=int)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware(eb.BertEncoder.from_pretrained(options.encoder)))
    data = suites[options.suite]()
    cases[options.case]({name: cut(data[name], options.rows) for name in options.tasks or data}, options)


if __name__ == "__main__":
    main()
