"""On Banking77, with the defaults: how well `audit` finds flipped labels, and whether a requested accuracy holds."""

import logging
import random
from dataclasses import replace

from common import clock, data_folder

import extrabert as eb
from extrabert.data import read

FLIPPED_SHARE, ACCURACY = 0.05, 0.98


def audit(train) -> None:
    rng, labels = random.Random(0), sorted({example.label for example in train})
    flipped = set(rng.sample(range(len(train)), round(FLIPPED_SHARE * len(train))))
    rows = [
        replace(e, label=rng.choice([label for label in labels if label != e.label])) if at in flipped else e
        for at, e in enumerate(train)
    ]
    start = clock()
    found = [row.index in flipped for row in eb.audit({"intent": rows}, progress=False)["intent"]]
    print(
        f"Of the top 100 rows, {sum(found[:100])} are flipped. All {len(found)} hold {sum(found)} of the "
        f"{len(flipped)} flipped ones. That took {clock() - start:.0f} s."
    )


def accuracy(train, test) -> None:
    model = eb.train({"intent": train}, progress=False)
    answers = model.predict("intent", test, accuracy=ACCURACY)
    right = [answer == example.label for answer, example in zip(answers, test, strict=True) if answer is not None]
    reviews = model.predict("intent", eb.data.sst5(data_folder() / "cs224n").dev, accuracy=ACCURACY)
    print(
        f"Test accuracy is {model.evaluate('intent', test)['accuracy']:.3f}. Asked for {ACCURACY}, it answers "
        f"{len(right) / len(test):.1%} with an accuracy of {sum(right) / len(right):.3f}, and "
        f"{sum(answer is not None for answer in reviews)} of {len(reviews):,} film reviews."
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    train, test = (list(read(data_folder() / f"banking77/{part}.csv")) for part in ("train", "test"))
    audit(train)
    accuracy(train, test)
