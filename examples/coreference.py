"""Your own kind of task: do two spans of a text refer to the same thing? It trains on GAP (Webster et al. 2018)."""

import argparse
import csv
import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

import extrabert as eb
from extrabert.data import Example, Splits


@eb.register_task("coreference")
@dataclass(frozen=True)
class Coreference(eb.Task):
    """An example is a text with two `spans`, and its label is True or False."""

    outputs = 1

    def check(self, example, use):
        super().check(example, use)
        if len(example.spans or ()) != 2:
            raise eb.InputError("it needs two spans. Give Example(text, spans=((start, end), (start, end))).")

    def target(self, label):
        return float(label)

    def encode(self, examples, tokenizer, *, labelled):
        return [
            eb.Encoded(
                (tokenizer.encode_spans(example.text, example.spans),),
                np.array([self.target(example.label)]) if labelled else None,
            )
            for example in examples
        ]

    def build(self, encoder):
        return nn.Sequential(SpanPairs(), self.head.build(3 * encoder.width, self.outputs))

    def loss(self, outputs, targets):
        return nn.functional.binary_cross_entropy_with_logits(outputs[:, 0], targets, reduction="sum")

    def decode(self, outputs, encoded):
        return (outputs[:, 0] > 0).tolist()

    def score(self, predictions, labels):
        hits = sum(said and true for said, true in zip(predictions, labels, strict=True))
        return {"f1": 2 * hits / max(1, sum(predictions) + sum(labels))}

    def baseline(self, labels):
        return True


class SpanPairs(nn.Module):
    """The encoder gives a row for each span, so two rows make one example."""

    def forward(self, rows):
        first, second = rows[0::2], rows[1::2]
        return torch.cat([first, second, first * second], dim=1)


def read_gap(folder: Path, split: str) -> list[Example]:
    """A row has a pronoun and two names, which makes two examples. F1 over those is GAP's own score."""
    path = next(folder.glob(f"gap-{split}.tsv*"))
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    def span(row, column):
        return int(row[f"{column}-offset"]), int(row[f"{column}-offset"]) + len(row[column])

    return [
        Example(row["Text"], label=row[f"{name}-coref"] == "TRUE", spans=(span(row, "Pronoun"), span(row, name)))
        for row in rows
        for name in "AB"
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds gap-development.tsv, gap-validation.tsv and gap-test.tsv")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()

    gap = Splits(*(read_gap(options.folder, split) for split in ("development", "validation", "test")))
    model = eb.train({"same": gap}, options.encoder, options.epochs, tasks={"same": Coreference()}, batch_size=16)
    on_dev, on_test = (model.evaluate("same", part)["f1"] for part in (gap.dev, gap.test))
    print(f"F1: {on_dev:.3f} on validation, {on_test:.3f} on test")
