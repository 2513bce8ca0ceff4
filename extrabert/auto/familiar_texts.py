"""After training, note what each classifier's texts are like, so that it is not sure of a text of another sort."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from extrabert.data import Splits
from extrabert.decoding.familiarity import MIN_TEXTS, Familiarity
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Classification, Encoded
from extrabert.tasks.rows import rows_by_group
from extrabert.tasks.task import text_vectors

_TEXTS, _TOKENS = 512, 20_000


def record_familiar_texts(model: MultiTaskModel, data: Mapping[str, Splits]) -> None:
    tasks = {name: task for name in data if type(task := model.tasks[name]) is Classification}
    samples = {name: own for name, task in tasks.items() if len(own := _sample(model, task, data[name])) >= MIN_TEXTS}
    model.eval()
    for rows in rows_by_group(samples):
        for name, items in rows.by_example(model.with_vectors(rows)).items():
            if np.isfinite(vectors := text_vectors(items)).all():
                model.tasks[name] = replace(tasks[name], familiar_texts=Familiarity.fit(vectors).to_text())


def _sample(model: MultiTaskModel, task: Classification, splits: Splits) -> list[Encoded]:
    distinct = list({example.texts: example for example in splits.train}.values())
    chosen = [distinct[at] for at in np.random.default_rng(0).permutation(len(distinct))[:_TEXTS]]
    items = task.encode(chosen, model.encoder.tokenizer, labelled=False)
    affordable = sum(1 for _ in takewhile(lambda tokens: tokens <= _TOKENS, accumulate(item.length for item in items)))
    return items[: max(MIN_TEXTS, affordable)]
