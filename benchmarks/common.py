"""What the benchmarks share: real data, BERT-base, and timing."""

import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import extrabert as eb

SMALL = "google/bert_uncased_L-2_H-128_A-2"
FAMILIES = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "answerdotai/ModernBERT-base",
]


def data_folder() -> Path:
    if "EXTRABERT_DATA" not in os.environ:
        sys.exit("Set EXTRABERT_DATA to the folder that holds cs224n/.")
    return Path(os.environ["EXTRABERT_DATA"])


def paper_data() -> dict[str, eb.data.Splits]:
    folder = data_folder() / "cs224n"
    return {"sentiment": eb.data.sst5(folder), "paraphrase": eb.data.quora(folder), "similarity": eb.data.stsb(folder)}


def paper_tasks(data: dict[str, eb.data.Splits]) -> dict[str, eb.Task]:
    return {name: eb.Classification(s.labels) if s.labels else eb.Regression(0, 5) for name, s in data.items()}


def random_bert_base(precision: str = "auto") -> eb.BertEncoder:
    """Speed does not depend on the weights, so only the small encoder's vocabulary is downloaded."""
    small = eb.BertEncoder.from_pretrained(SMALL)
    return eb.BertEncoder.from_scratch(small.tokenizer, 12, 768, precision=precision)


def hardware(encoder: eb.BertEncoder) -> str:
    on_gpu = encoder.device.type == "cuda"
    name = torch.cuda.get_device_name() if on_gpu else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    return f"{name}, {encoder.precision}, torch {torch.__version__}"


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = clock()
    work()
    return clock() - start


def in_turn(runs: dict[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Time each run `repeats` times after one warm-up, taking turns so that drift falls on all alike."""
    rounds = [{name: seconds(run) for name, run in runs.items()} for _ in range(repeats + 1)][1:]
    return {name: [timings[name] for timings in rounds] for name in runs}


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.1f} ({min(values):,.1f} to {max(values):,.1f})"


def peak_memory(*, reset: bool = False) -> float:
    """In GB since the last reset: the GPU's allocations, or else this process's resident memory on Linux."""
    if torch.cuda.is_available():
        if reset:
            torch.cuda.reset_peak_memory_stats()
        return torch.cuda.max_memory_allocated() / 1e9
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
