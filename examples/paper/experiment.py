"""What the paper's phases share: options, data, the run, and predictions for the unlabelled test files."""

import argparse
import csv
import random
from dataclasses import replace
from pathlib import Path

import extrabert as eb
from extrabert.data import Splits


class Experiment:
    def __init__(self, description: str, *, saves: bool = True, papers_rates: bool = True) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", nargs="?", type=Path, help="holds cs224n/ and snli/; without it, the hub serves")
        parser.add_argument("--encoder", default="google-bert/bert-base-uncased")
        parser.add_argument("--frozen", action="store_true", help="train only the heads, at a rate of 1e-3")
        parser.add_argument("--epochs", type=int, help="instead of the paper's")
        parser.add_argument("--share", type=float, default=1, help="of each training set")
        parser.add_argument("--examples", type=int, nargs=3, help="the most for sentiment, paraphrase and similarity")
        parser.add_argument("--dev-examples", type=int, help="the most to score each task on")
        parser.add_argument("--batch-size", type=int, default=32)
        parser.add_argument("--seed", type=int, default=0)
        parser.set_defaults(out=None)
        if papers_rates:
            parser.add_argument("--rate-factor", type=float, default=1, help="a small encoder needs 10 or more")
            parser.add_argument("--head-rate", type=float, help="at the paper's, new heads need thousands of steps")
        if saves:
            parser.add_argument("--out", type=Path, help="for the model and test predictions; a run resumes from it")
        self.options = parser.parse_args()

    def load(self, loader, subfolder: str = "cs224n") -> Splits:
        splits = loader(self.options.folder and self.options.folder / subfolder)
        train = sample(splits.train, round(self.options.share * len(splits.train)))
        dev = sample(splits.dev, self.options.dev_examples) if self.options.dev_examples else splits.dev
        return Splits(train, dev, splits.test, splits.labels)

    def three_tasks(self, *, snli: bool = False) -> dict[str, Splits]:
        sts = self.load(eb.data.stsb)
        if snli:
            sts = Splits(sts.train + self.load(eb.data.snli_similarity, "snli").train, sts.dev, sts.test)
        data = {"sentiment": self.load(eb.data.sst5), "paraphrase": self.load(eb.data.quora), "similarity": sts}
        for name, most in zip(data, self.options.examples or (), strict=False):
            data[name] = replace(data[name], train=sample(data[name].train, most))
        return data

    def model(self, tasks, **loading) -> eb.MultiTaskModel:
        encoder = eb.BertEncoder.from_pretrained(self.options.encoder, frozen=self.options.frozen, **loading)
        return eb.MultiTaskModel(encoder, tasks, seed=self.options.seed)

    def run(
        self, tasks, data, strategy, epochs: int, learning_rate: float, trained=None, watcher=None
    ) -> eb.MultiTaskModel:
        """Train the `trained` tasks, or all, and score all. The paper has one constant rate, and no clipping."""
        options, model = self.options, self.model(tasks)
        rate = 1e-3 if options.frozen else learning_rate * options.rate_factor
        head_rate = options.head_rate or rate
        settings = {"learning_rate": rate, "head_learning_rate": head_rate, "warmup": 0, "decay": "constant"}
        settings |= {"batch_size": options.batch_size, "callbacks": [watcher(model)] if watcher else []}
        eb.MultiTaskTrainer(model, strategy, seed=options.seed, clip_norm=None, **settings).fit(
            {name: data[name] for name in trained or data},
            options.epochs or epochs,
            checkpoint=options.out and options.out / "checkpoint",
            resume=bool(options.out),
        )
        print(model.evaluate_all(data))
        if options.out:
            model.save_pretrained(options.out)
            for name, splits in data.items():
                write_predictions(model, name, splits.test, options.out / f"{name}-test.csv")
        return model


def sample(examples, most: int) -> list:
    return random.Random(0).sample(list(examples), min(most, len(examples)))


def write_predictions(model: eb.MultiTaskModel, task: str, examples, path: Path) -> None:
    """Classes are written by their numbers, as the course's files have them."""
    labels = getattr(model.tasks[task], "labels", None)
    answers = [labels.index(answer) if labels else answer for answer in model.predict(task, examples)]
    ids = [row if example.id is None else example.id for row, example in enumerate(examples)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "prediction"), *zip(ids, answers, strict=True)])
