"""Four of the suite's tasks in one model, under each rule for their shares of a step and their losses' weights."""

import logging
import statistics

import suite
from common import SMALL

import extrabert as eb

SIZES = [
    {"banking77": 3000, "sst5": 1000, "goemotions": 1500, "sts": 400},
    {"banking77": 600, "sst5": 3000, "goemotions": 400, "sts": 1500},
]
RULES = [eb.Sum(), *(eb.Sum(size_exponent=1, balance=balance) for balance in (0, 0.5, 1))]

logging.disable(logging.WARNING)
parts = {name: suite.parts(name) for name in SIZES[0]}
tasks = {
    "banking77": {"labels": sorted({example.label for example in parts["banking77"]["train"]})},
    "goemotions": {"labels": sorted({label for example in parts["goemotions"]["test"] for label in example.label})},
}
tuning = {name: own["tuning"] for name, own in parts.items()}
print("| size_exponent | balance | Overall, for each mix of sizes |\n|---|---|---|")
for rule in RULES:
    scores = []
    for sizes in SIZES:
        data = {name: eb.data.Splits(parts[name]["train"][:size], parts[name]["dev"]) for name, size in sizes.items()}
        options = {"tasks": tasks, "strategy": rule, "keep_best": None, "progress": False}
        models = (eb.train(data, SMALL, seed=seed, **options) for seed in range(2))
        scores.append(statistics.mean(model.evaluate_all(tuning).overall for model in models))
    print(f"| {rule.size_exponent} | {rule.balance} | {', '.join(f'{score:.3f}' for score in scores)} |", flush=True)
