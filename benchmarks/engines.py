"""One request, three tasks and bulk prediction on each backend, beside the engines on the peer's own graph.

The model has HWU64's three label columns. A peer has a model for each task, so it runs three times for three tasks.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import peer_graphs
import trained

import extrabert as eb
from extrabert.model.hardware import CPU, has_native_bf16

OURS = [("torch", "auto"), ("torch", "int8"), ("onnx", "fp32"), ("onnx", "int8")]
OURS += [("openvino", "fp32"), ("openvino", "bf16"), ("openvino", "int8")]
PEERS = [("onnx", "fp32"), ("onnx", "int8"), ("openvino", "fp32"), ("openvino", "bf16")]
TASK = trained.COLUMNS[0]


def contend(folder, who, backend, precision, requests, pipe):
    """Each contender has a process of its own, and waits for its turns."""
    data = trained.hwu64()
    texts = [example.text for example in data[TASK].test]
    if who == "extrabert":
        model = eb.MultiTaskModel.from_pretrained(folder, backend=backend, precision=precision)
        one, three = (lambda some: model.predict(TASK, some)), model.predict_all
        pipe.send([scores["accuracy"] for scores in model.evaluate_all({n: data[n].test for n in data}).tasks.values()])
    else:
        labels = eb.MultiTaskModel.from_pretrained(folder).tasks[TASK].labels
        copies = [peer_graphs.predictor(folder / "peer", backend, precision) for _ in trained.COLUMNS]

        def one(some, predict=copies[0]):
            return [labels[index] for index in predict(some).argmax(1).tolist()]

        def three(some):
            return [one(some, predict) for predict in copies]

        pipe.send([np.mean([answer == e.label for answer, e in zip(one(texts), data[TASK].test, strict=True)])])
    singles = [[text] for text in texts[:: len(texts) // requests][:requests]]
    while pipe.recv():
        medians = [statistics.median(_seconds(run, some) for some in singles) for run in (one, three)]
        pipe.send([1000 * medians[0], 1000 * medians[1], len(texts) / _seconds(one, texts)])


def _seconds(run, texts):
    start = time.perf_counter()
    run(texts)
    return time.perf_counter() - start


def race(folder, requests, rounds):
    context, pipes, accuracies = multiprocessing.get_context("spawn"), {}, {}
    keys = [*(("extrabert", *way) for way in OURS), *(("peer", *way) for way in PEERS)]
    for key in (key for key in keys if key[2] != "bf16" or has_native_bf16(CPU)):
        pipes[key], their_end = context.Pipe()
        context.Process(target=contend, args=(folder, *key, requests, their_end), daemon=True).start()
        their_end.close()
        accuracies[key] = pipes[key].recv()
    results = {key: [] for key in pipes}
    for _ in range(rounds):
        for key, pipe in pipes.items():
            time.sleep(0.3)  # Idle threads spin for a while.
            pipe.send(True)
            results[key].append(pipe.recv())
    print("| Who | Backend | Precision | One request, ms | Three tasks, ms | Bulk, texts a second | Test accuracy |")
    print("|---|---|---|---|---|---|---|")
    for key, pipe in pipes.items():
        pipe.send(False)
        one, three, bulk = np.median(results[key], 0)
        scores = ", ".join(f"{value:.3f}" for value in accuracies[key])
        print(f"| {' | '.join(key)} | {one:.2f} | {three:.2f} | {bulk:,.0f} | {scores} |", flush=True)


def size_and_start(folder):
    export = folder.with_name(f"{folder.name}-int8")
    eb.MultiTaskModel.from_pretrained(folder).export_onnx(export, int8=True, overwrite=True)
    code = f"import extrabert as eb; eb.ExportedModel.from_pretrained({str(export)!r}).predict_all(['wake me at six'])"
    start = statistics.median(_seconds(subprocess.check_call, [sys.executable, "-c", code]) for _ in range(5))
    size, whole = (sum(path.stat().st_size for path in each.glob("*.*")) / 1e6 for each in (export, folder))
    print(f"The int8 export has {size:.1f} MB of {whole:.1f}. A new process answers from it in {start:.2f} s.")
    dev = {name: splits.dev for name, splits in trained.hwu64().items()}
    exact, rounded = eb.MultiTaskModel.from_pretrained(folder), eb.ExportedModel.from_pretrained(export)
    before, after = (model.evaluate_all(dev) for model in (exact, rounded))
    losses = (f"{before[name]['accuracy'] - after[name]['accuracy']:.4f}" for name in dev)
    print(f"Its dev accuracies are lower by {', '.join(losses)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the trained models")
    parser.add_argument("encoders", nargs="*", default=["small", "minilm", "base"])
    parser.add_argument("--requests", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for encoder in options.encoders:
        print(f"\n{trained.ENCODERS[encoder]}")
        folder = trained.model(options.folder, encoder, trained.hwu64(), "hwu64")
        if not (folder / "peer/tokenizer.json").exists():
            peer_graphs.write(folder, TASK)
        size_and_start(folder)
        race(folder, options.requests, options.rounds)


if __name__ == "__main__":
    main()
