"""`extrabert serve` on an int8 export, with 32 clients, beside LitServe and infinity on ONNX Runtime's int8.

infinity classifies one text at a time, so it is timed on its batched embeddings, which are the same encoder's work.
For three tasks it would need three requests, and is given a third of its rate.
"""

import argparse
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import load
import numpy as np
import peer_graphs
import trained

import extrabert as eb

CLIENTS, TASK = 32, trained.COLUMNS[0]


@contextmanager
def started(command, route, field):
    """`command` takes the port. The server is ready when it has answered a request."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command(port))), env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            for _ in range(240):
                with suppress(OSError):
                    if (
                        process.poll() is not None
                        or load.closed_loop(port, route, field, ["a"], 1, 0.1)[0].status == 200
                    ):
                        break
                time.sleep(0.5)
            if process.poll() is not None:
                sys.exit(log.seek(0) or log.read().decode())
            yield process, (port, route, field)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ours(export, *options):
    command = [sys.executable, "-m", "extrabert", "serve", export, *options]
    return started(lambda port: [*command, "--port", port], "/predict_all", "inputs")


def litserve(folder, models):
    script = Path(__file__).with_name("peer_litserve.py")
    return started(lambda port: [sys.executable, script, folder / "peer", port, models], "/predict", "inputs")


def infinity(folder, program):
    command = [program, "v2", "--model-id", folder / "peer-encoder", "--engine", "optimum", "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--log-level", "warning", "--no-model-warmup", "--onnx-disable-optimize"]
    return started(lambda port: [*command, "--no-bettertransformer", "--port", port], "/embeddings", "input")


def race(servers, texts, seconds):
    rounds = {name: [] for name in servers}
    with ExitStack() as stack:
        addresses = {name: stack.enter_context(server)[1] for name, server in servers.items()}
        for _ in range(3):
            for name, address in addresses.items():
                lone, replies = (load.closed_loop(*address, texts, *how) for how in [(1, 0.5), (CLIENTS, seconds)])
                assert all(reply.status == 200 for reply in replies), name
                waits = [[1000 * reply.seconds for reply in part] for part in (replies, lone)]
                rounds[name].append([len(replies) / seconds, np.percentile(waits[0], 99), statistics.median(waits[1])])
    print("| Server | Requests a second | 99th percentile, ms | A lone request, ms |\n|---|---|---|---|")
    for name, figures in rounds.items():
        print("| {} | {:,.0f} | {:.0f} | {:.1f} |".format(name, *np.median(figures, 0)), flush=True)


def soak(export, texts, seconds):
    """At twice the rate that the server can answer. Each answer is compared with the model's own for that text."""
    expected = dict(zip(texts, eb.ExportedModel.from_pretrained(export).predict(TASK, texts), strict=True))
    with ours(export) as (process, address):
        rate = 2 * len(load.closed_loop(*address, texts, 256, 4)) / 4
        for part in range(1, 5):
            replies = load.open_loop(*address, texts, rate, seconds / 4)
            answers = [(r.text, json.loads(r.body)[TASK]["prediction"]) for r in replies if r.status == 200]
            same = statistics.mean(expected[text] == answer for text, answer in answers)
            memory = int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1000
            statuses = dict(Counter(reply.status for reply in replies))
            print(
                f"Quarter {part} at {rate:,.0f} a second: {statuses}, {same:.2%} as predicted in bulk, {memory:.0f} MB."
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the trained models")
    parser.add_argument("encoders", nargs="*", default=["small", "minilm", "base"])
    parser.add_argument("--infinity", help="the infinity_emb program, in an environment of its own")
    parser.add_argument("--seconds", type=float, default=4, help="of each of three rounds")
    parser.add_argument("--soak", type=float, metavar="SECONDS", help="only soak our server, for this long")
    options, data = parser.parse_args(), trained.hwu64()
    texts = [example.text for example in data[TASK].test]
    for encoder in options.encoders:
        print(f"\n{trained.ENCODERS[encoder]}")
        folder = trained.model(options.folder, encoder, data, "hwu64")
        export = folder.with_name(f"{folder.name}-int8")
        eb.MultiTaskModel.from_pretrained(folder).export_onnx(export, int8=True, overwrite=True)
        if options.soak:
            soak(export, texts, options.soak)
            continue
        if not (folder / "peer/tokenizer.json").exists():
            peer_graphs.write(folder, TASK)
        servers = {"extrabert": ours(export, "--task", TASK), "LitServe": litserve(folder, 1)}
        servers |= {"infinity": infinity(folder, options.infinity)} if options.infinity else {}
        servers |= {"extrabert, three tasks": ours(export), "LitServe, three models": litserve(folder, 3)}
        race(servers, texts, options.seconds)


if __name__ == "__main__":
    main()
