"""From a file to a saved model: `eb.train` with its defaults, beside tuned `transformers` on the same encoder.

The peer gets the shortest fully decayed schedule that comes within 0.01 of its own best test score. `--search` looks
for that schedule again, which takes about ten times as long as the race.
"""

import argparse
import logging
import statistics
import tempfile
from pathlib import Path

import suite
from common import clock, hardware
from peer_fine_tuning import fine_tune

import extrabert as eb

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
RATES = {MINILM: (1e-4, 3e-4), DISTILBERT: (5e-5, 1.5e-4)}
# From `--search`: the peer's rate, the epochs of its shortest good schedule, and its best test score.
SCHEDULES = {
    MINILM: {
        "banking77": (3e-4, 8, 0.900),
        "hwu64": (3e-4, 8, 0.893),
        "snips": (1e-4, 2, 0.980),
        "sst5": (1e-4, 8, 0.469),
        "goemotions": (3e-4, 3, 0.519),
        "sts": (3e-4, 3, 0.823),
        "mrpc": (1e-4, 2, 0.750),
    },
    DISTILBERT: {"hwu64": (1.5e-4, 5, 0.897), "sst5": (5e-5, 2, 0.480)},
}


def peer(encoder, name, files, epochs, rate):
    """The seconds, and the test score."""
    start = clock()
    score = fine_tune(encoder, suite.KINDS[name], files["train"], files["dev"], files["out"], epochs=epochs, rate=rate)
    return clock() - start, score(files["test"])


def ours(encoder, files):
    start = clock()
    train, dev = (eb.data.read(files[part]) for part in ("train", "dev"))
    model = eb.train({"x": train}, encoder, dev={"x": dev}, out=files["out"] / "ours", overwrite=True, progress=False)
    seconds, scores = clock() - start, model.evaluate("x", eb.data.read(files["test"]))
    return seconds, next(scores[metric] for metric in ("accuracy", "pearson", "micro_f1") if metric in scores)


def search(encoder, name, files):
    """Two epochs choose the rate. Schedules then grow until one gains less than 0.005."""
    by_rate = {rate: peer(encoder, name, files, 2, rate)[1] for rate in RATES[encoder]}
    rate = max(by_rate, key=by_rate.get)
    scores = {1: peer(encoder, name, files, 1, rate)[1], 2: by_rate[rate]}
    for epochs in (3, 5, 8, 12):
        best, scores[epochs] = max(scores.values()), peer(encoder, name, files, epochs, rate)[1]
        if scores[epochs] < best + 0.005:
            break
    best = max(scores.values())
    return rate, min(epochs for epochs in scores if scores[epochs] >= best - 0.01), round(best, 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(suite.KINDS)}")
    parser.add_argument("--encoder", choices=RATES, default=MINILM)
    parser.add_argument("--search", action="store_true")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    encoder, ratios = options.encoder, []
    print(hardware(eb.BertEncoder.from_pretrained(encoder)))
    print("| Data | Seconds | The peer's | Ratio | Score | The peer's | Its epochs | Its best in the search |")
    print("|---|---|---|---|---|---|---|---|")
    for name in options.sets or SCHEDULES[encoder]:
        with tempfile.TemporaryDirectory() as folder:
            files = {part: suite.write(rows, Path(folder, f"{part}.jsonl")) for part, rows in suite.parts(name).items()}
            files["out"] = Path(folder, "out")
            known = None if options.search else SCHEDULES[encoder].get(name)
            rate, epochs, best = known or search(encoder, name, files)
            (seconds, score), (their_seconds, their_score) = (
                ours(encoder, files),
                peer(encoder, name, files, epochs, rate),
            )
        ratios.append(their_seconds / seconds)
        cells = f"{seconds:.1f} | {their_seconds:.1f} | {ratios[-1]:.1f} | {score:.3f} | {their_score:.3f}"
        print(f"| {name} | {cells} | {epochs} at {rate:g} | {best:.3f} |", flush=True)
    print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.1f}.")


if __name__ == "__main__":
    main()
