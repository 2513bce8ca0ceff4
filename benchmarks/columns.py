"""From a table with several label columns to a saved model: all columns at once, each alone, and in `transformers`."""

import argparse
import logging
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from common import SMALL, clock, data_folder, hardware
from peer_fine_tuning import fine_tune
from suite import write

import extrabert as eb

# The training file, the test file, the label columns, and the peer's kind of task.
TABLES = {
    "hwu64": ("hwu64/train.csv", "hwu64/test.csv", ["scenario", "action", "intent"], "classification"),
    "emobank": ("emobank/emobank.csv", "emobank/emobank.csv", ["V", "A", "D"], "regression"),
    "snips": ("snips/train.jsonl.gz", "snips/test.jsonl.gz", ["intent", "tags"], None),
}


def ours(name, columns, options, seed, out):
    """The seconds, and each task's first score on the test rows."""
    train, test = (data_folder() / file for file in TABLES[name][:2])
    start = clock()
    data = eb.data.read_tasks(train, label=columns)
    model = eb.train(data, options.encoder, options.epochs, seed=seed, out=out, overwrite=True, progress=False)
    seconds = clock() - start
    return seconds, {task: next(iter(scores.values())) for task, scores in model.evaluate_all(test).tasks.items()}


def peer(name, column, options, seed, out):
    """It gets a dev set of the same size as ours, and files that are ready for it."""
    train, test, _, kind = TABLES[name]
    splits, tested = (eb.data.read_tasks(data_folder() / file, label=column)[column] for file in (train, test))
    rows = list(splits.train)
    parts = (rows, splits.dev) if splits.dev else ([e for at, e in enumerate(rows) if at % 10], rows[::10])
    files = [write(part, out / f"{at}.jsonl") for at, part in enumerate([*parts, tested.test or tested.train])]
    start = clock()
    score = fine_tune(
        options.encoder, kind, *files[:2], out / "peer", epochs=options.peer_epochs, rate=options.rate, seed=seed
    )
    return clock() - start, {column: score(files[2])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--encoder", default=SMALL)
    parser.add_argument("--epochs", type=int, help="ours; by default, eb.train's choice")
    parser.add_argument("--peer-epochs", type=int, default=3)
    parser.add_argument("--rate", type=float, default=6e-4, help="the peer's learning rate")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(hardware(eb.BertEncoder.from_pretrained(options.encoder)))
    print("| Table | Way | Seconds | Test scores |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        ours("hwu64", ["intent"], argparse.Namespace(encoder=options.encoder, epochs=1), 0, out / "ours")  # A warm-up.
        for name in options.tables:
            _, _, columns, kind = TABLES[name]
            runs = defaultdict(list)
            for seed in range(options.seeds):
                runs["all columns at once"].append([ours(name, columns, options, seed, out / "ours")])
                runs["each alone"].append([ours(name, [c], options, seed, out / "ours") for c in columns])
                if kind:
                    runs["each in transformers"].append([peer(name, c, options, seed, out) for c in columns])
            for way, seeds in runs.items():
                seconds = [statistics.median(each for each, _ in run) for run in zip(*seeds, strict=True)]
                scores = {c: statistics.mean(s[c] for run in seeds for _, s in run if c in s) for c in columns}
                times = " + ".join(f"{each:.1f}" for each in seconds)
                print(
                    f"| {name} | {way} | {times} | {', '.join(f'{c} {s:.3f}' for c, s in scores.items())} |", flush=True
                )


if __name__ == "__main__":
    main()
