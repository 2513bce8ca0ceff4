"""The defaults on a few rows for each class, on a rare class, and on long texts, beside simple peers."""

import argparse
import logging
import random
import tempfile
from dataclasses import replace

import suite
from common import SMALL, clock, data_folder
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import extrabert as eb
from extrabert.data import read

LABEL_COLUMNS = {"banking77": "category", "hwu64": "intent"}


def labels(examples):
    return [example.label for example in examples]


def logistic_regression(encoder, train, test, **options):
    vectors = eb.BertEncoder.from_pretrained(encoder).embed
    return LogisticRegression(max_iter=1000, **options).fit(vectors(train), labels(train)).predict(vectors(test))


def set_fit(encoder, train, test):
    """With the 20 rounds of pairs of its paper. Its own default, every possible pair, takes ten times as long here."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    start, model = clock(), SetFitModel.from_pretrained(encoder)
    with tempfile.TemporaryDirectory() as folder:
        use_amp = eb.BertEncoder.from_pretrained(SMALL).device.type == "cuda"
        arguments = TrainingArguments(folder, num_iterations=20, use_amp=use_amp, report_to="none", save_strategy="no")
        rows = Dataset.from_dict({"text": [example.text for example in train], "label": labels(train)})
        Trainer(model, arguments, rows).train()
    return clock() - start, model.predict([example.text for example in test])


def few_shots(options):
    print("| Data | Rows a class | Way | Seconds | Test accuracy |\n|---|---|---|---|---|")
    for name in options.sets:
        label = LABEL_COLUMNS[name]
        test = read(data_folder() / name / "test.csv", label=label)
        for shots in options.shots:
            train = read(data_folder() / name / f"train_{shots}.csv", label=label)
            start = clock()
            model = eb.train({"x": train}, options.encoder, progress=False)
            encoder = model.encoder.name
            ways = {f"extrabert, {encoder}": (clock() - start, model.predict("x", test))}
            if options.encoder:
                start, answers = clock(), logistic_regression(encoder, train, test, alpha=0.01)
                ways["logistic regression, with its predicting"] = clock() - start, answers
            if options.setfit:
                ways["SetFit"] = set_fit(encoder, train, test)
            for way, (seconds, answers) in ways.items():
                accuracy = sum(a == b for a, b in zip(answers, labels(test), strict=True)) / len(test)
                print(f"| {name} | {shots} | {way} | {seconds:.0f} | {accuracy:.3f} |", flush=True)


def rare_class(options):
    """Three emotions that each apply to about 2% of GoEmotions' comments, against all the rest."""
    print("| Rare label | Its share | F1 | Class-weighted logistic regression, best of three C |\n|---|---|---|---|")
    parts, encoder = suite.parts("goemotions"), options.encoder or SMALL
    for emotion in ("remorse", "surprise", "sadness"):
        train, test = ([replace(e, label=emotion in e.label) for e in parts[part]] for part in ("train", "test"))
        f1 = eb.train({"x": train}, encoder, progress=False).evaluate("x", test)["f1"]
        peers = (logistic_regression(encoder, train, test, alpha=a, class_weight="balanced") for a in (0.1, 1, 10))
        best = max(f1_score(labels(test), answers) for answers in peers)
        print(f"| {emotion} | {sum(labels(train)) / len(train):.1%} | {f1:.3f} | {best:.3f} |", flush=True)


def long_texts(options):
    print("| Polarity's reviews | Seconds | Test accuracy |\n|---|---|---|")
    reviews = list(read(data_folder() / "polarity/txt_sentoken.tar.gz"))
    random.Random(0).shuffle(reviews)
    for way, length in [("whole", None), ("cut at 512 tokens", 512)]:
        start = clock()
        model = eb.train({"x": reviews[:1200]}, options.encoder or SMALL, max_length=length, progress=False)
        print(f"| {way} | {clock() - start:.0f} | {model.evaluate('x', reviews[1200:])['accuracy']:.3f} |", flush=True)


def main():
    cases = {case.__name__: case for case in (few_shots, rare_class, long_texts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--encoder", help="for few_shots the default is eb.train's choice, and else the small one")
    parser.add_argument("--sets", nargs="+", choices=LABEL_COLUMNS, default=list(LABEL_COLUMNS))
    parser.add_argument("--shots", type=int, nargs="+", default=[5, 10])
    parser.add_argument("--setfit", action="store_true", help="also run SetFit, which must be installed")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    cases[options.case](options)


if __name__ == "__main__":
    main()
