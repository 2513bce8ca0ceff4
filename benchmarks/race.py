"""Contenders take turns, each in a process of its own, so that memory is its own and no thread pool meets another."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from common import clock, peak_memory, spread


@dataclass(frozen=True)
class Laps:
    """A job that goes on, as training does. `run` takes a function, and calls it at the end of each round."""

    run: Callable[[Callable[[], None]], object]


Contender = Callable[[], Callable[[], object] | Laps]
"""Sets up, untimed, and returns the job to time. That returns its outputs, if they are to be compared."""


def race(
    title: str, contenders: dict[str, Contender], count: int | dict[str, int], repeats: int, *, latency: bool = False
) -> None:
    """Print a table. Ratios and errors are against the first contender. A round handles `count` examples."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ours", "peers"])
    pipes, workers = {}, []
    for name, contender in contenders.items():
        pipes[name], their_end = context.Pipe()
        workers.append(context.Process(target=partial(_serve, contender, their_end), daemon=True))
        workers[-1].start()
        their_end.close()

    def turn(name: str) -> tuple:
        pipes[name].send(True)
        result = pipes[name].recv()
        time.sleep(0.3)  # Idle threads spin for a while.
        return result

    warm_up, *rounds = [{name: turn(name) for name in contenders} for _ in range(repeats + 1)]
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(False)
        worker.join()

    counts = count if isinstance(count, dict) else dict.fromkeys(contenders, count)
    times = {name: [results[name][0] / counts[name] for results in rounds] for name in contenders}
    first = next(iter(contenders))
    unit = "Milliseconds" if latency else "Examples a second"
    print(f"\n| {title} | {unit} | Time against {first} | Peak GB | Error |\n|---|---|---|---|---|")
    for name, taken in times.items():
        speeds = [1000 * each if latency else 1 / each for each in taken]
        ratio = statistics.median(taken) / statistics.median(times[first])
        peak = max(results[name][1] for results in rounds)
        error = _error(warm_up[name][2], warm_up[first][2])
        print(f"| {name} | {spread(speeds)} | {ratio:.2f} | {peak:.1f} | {error} |", flush=True)


def _serve(contender: Contender, pipe) -> None:
    def lap(outputs=None) -> None:
        nonlocal started
        pipe.send((clock() - started, peak_memory(), outputs))
        if not pipe.recv():
            sys.exit()
        peak_memory(reset=True)
        started = clock()

    pipe.recv()
    job, started = contender(), clock()
    while True:
        lap(job.run(lap) if isinstance(job, Laps) else job())


def _error(outputs, reference) -> str:
    """The mean difference, in units of the reference's spread over the examples."""
    if not isinstance(outputs, np.ndarray):
        return "-"
    return f"{np.abs(outputs - reference).mean() / reference.std(0).mean():.3f}"
