"""A whole run in `transformers`, from a file to a saved model, as its best user would write it.

It tokenizes once, groups batches by length, and uses SDPA, fused AdamW, and bf16 where that is native.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from peers import DEVICE, load
from sklearn.metrics import f1_score

from extrabert.model.hardware import choose_precision

BATCH = 32
_PROBLEMS = {
    "classification": "single_label_classification",
    "multi_label": "multi_label_classification",
    "regression": "regression",
}


def fine_tune(
    encoder: str, kind: str, train: Path, dev: Path, out: Path, *, epochs: int, rate: float, seed: int = 0
) -> Callable[[Path], float]:
    """Train, score the dev file, and save. Returns a function that scores a file: accuracy, micro F1 or Pearson."""
    torch.manual_seed(seed)
    rows = _read(train)
    targets_of = _target_maker(kind, [row["label"] for row in rows])
    targets = targets_of(rows)
    outputs = int(targets.max()) + 1 if kind == "classification" else targets.shape[1]
    options = {"num_labels": outputs, "problem_type": _PROBLEMS[kind]}
    model, tokenizer = load("AutoModelForSequenceClassification", encoder, **options)
    if kind == "multi_label":
        # From even odds, a short run learns only that most labels seldom apply.
        model.classifier.bias.data = targets.mean(0).logit().to(DEVICE)
    autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=choose_precision("auto", torch.device(DEVICE)) == "bf16")

    def tokenize(rows):
        return tokenizer(
            *([row[key] for row in rows] for key in ("text", "text_pair") if key in rows[0]), truncation=True
        )

    def padded(tokens, batch):
        return tokenizer.pad({key: [tokens[key][at] for at in batch] for key in tokens}, return_tensors="pt").to(DEVICE)

    tokens, shuffler = tokenize(rows), random.Random(seed)
    batches = [batch for _ in range(epochs) for batch in _grouped(list(map(len, tokens.input_ids)), shuffler)]
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        with autocast:
            loss = model(**padded(tokens, batch), labels=targets[batch].to(DEVICE)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()

    @torch.inference_mode()
    def logits_and_targets(path):
        tokens = tokenize(rows := _read(path))
        order = np.argsort(list(map(len, tokens.input_ids)))
        with autocast:
            parts = [model(**padded(tokens, order[at : at + BATCH])).logits for at in range(0, len(order), BATCH)]
        return torch.cat(parts).float().cpu().numpy(), targets_of(rows).numpy()[order]

    on_dev, threshold = logits_and_targets(dev), 0.0
    if kind == "multi_label":
        threshold = max(np.arange(-4, 1, 0.1), key=lambda threshold: _score(kind, *on_dev, threshold))
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return lambda path: _score(kind, *logits_and_targets(path), threshold)


def _read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def _target_maker(kind, labels):
    if kind == "regression":
        mean, spread = np.mean(labels), np.std(labels)
        return lambda rows: torch.tensor([[(row["label"] - mean) / spread] for row in rows], dtype=torch.float32)
    if kind == "multi_label":
        names = sorted({name for label in labels for name in label})
        return lambda rows: torch.tensor([[float(name in row["label"]) for name in names] for row in rows])
    index_of = {name: index for index, name in enumerate(sorted(set(labels)))}
    return lambda rows: torch.tensor([index_of.get(row["label"], -1) for row in rows])


def _grouped(lengths, shuffler):
    """As the Trainer's sampler does it: shuffle, sort each 50 batches' rows by length, and shuffle the batches."""
    order = shuffler.sample(range(len(lengths)), len(lengths))
    groups = (sorted(order[at : at + 50 * BATCH], key=lengths.__getitem__) for at in range(0, len(order), 50 * BATCH))
    batches = [group[at : at + BATCH] for group in groups for at in range(0, len(group), BATCH)]
    return shuffler.sample(batches, len(batches))


def _score(kind, logits, targets, threshold):
    if kind == "regression":
        return float(np.corrcoef(logits[:, 0], targets[:, 0])[0, 1])
    if kind == "multi_label":
        return float(f1_score(targets, logits > threshold, average="micro", zero_division=0))
    return float((logits.argmax(1) == targets).mean())
