"""Measure, on a saved model of the three tasks, the weaknesses that the paper leaves open."""

import argparse
from pathlib import Path
from statistics import fmean

import extrabert as eb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("folder", nargs="?", help="the CS224N files; without it, the data comes from the hub")
options = parser.parse_args()
model = eb.MultiTaskModel.from_pretrained(options.model)

alike = [example for example in eb.data.stsb(options.folder).dev if example.label >= 4.8]
if alike:
    mean = fmean(model.predict("similarity", alike))
    print(f"Mean prediction for the {len(alike)} pairs scored 4.8 or more: {mean:.2f}")

sst = eb.data.sst5(options.folder)
for label in (sst.labels[0], sst.labels[-1]):
    answers = model.predict("sentiment", [example for example in sst.dev if example.label == label])
    print(f"Recall of {label!r}: {answers.count(label) / len(answers):.3f}")

# These pairs are model-written and model-labelled: none is a paraphrase. Never train on them.
questions = Path(__file__).with_name("yes_no_questions.txt").read_text(encoding="utf-8").splitlines()
answers = model.predict("paraphrase", [(text, f"Why {text[0].lower()}{text[1:]}") for text in questions])
right = answers.count(model.tasks["paraphrase"].labels[0])
print(f"Yes/no questions told from their 'why' form: {right} of {len(questions)}")
