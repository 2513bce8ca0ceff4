"""Find the labels that are probably wrong."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from extrabert.auditing.doubts import Doubt, from_predictions, with_conflicts
from extrabert.auditing.suspects import Audit, Suspect
from extrabert.auto.encoder_choice import default_encoder
from extrabert.auto.fitting import Results, out_of_fold
from extrabert.auto.folds import FOLDS, assign_folds
from extrabert.auto.plan import Plan, TaskChoice
from extrabert.auto.probing.heads import MAX_ROWS_TIMES_OUTPUTS
from extrabert.auto.recipe import Given
from extrabert.auto.task_defaults import can_probe
from extrabert.data import Example, Splits
from extrabert.data.formats.frames import is_table
from extrabert.data.reader import Labels, read_tasks
from extrabert.data.tables.columns import OneOrMore
from extrabert.errors import quote_list, require
from extrabert.inference.examples import Data
from extrabert.log import logger, showing_progress
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel
from extrabert.training.schedule import Budget

_MIN_ROWS = 12


def audit(
    data: Mapping[str, Data] | Any,
    encoder: str | Path | BertEncoder | None = None,
    *,
    text: OneOrMore | None = None,
    label: Labels | None = None,
    tasks: Mapping[str, TaskChoice] | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: str = "auto",
    progress: bool = True,
) -> Audit:
    """List each task's rows whose labels look wrong, worst first. The arguments are as for `train`.

    Each row is judged by a model that was trained on the other rows. Equal texts with different labels are listed too.

    >>> rows = [eb.data.Example("A lovely film.", label="negative"), *reviews.train]
    >>> 0 in [row.index for row in eb.audit({"sentiment": rows}, encoder)["sentiment"]]
    True
    """
    require(is_table(data) or text is label is None, "text= and label= name the columns of one table. Leave them out.")
    require(
        not isinstance(encoder, MultiTaskModel), "A model would agree with the labels that it learnt. Give an encoder."
    )
    parts = Plan.of(read_tasks(data, text=text, label=label) if is_table(data) else data, tasks or {}, {}).given
    rows = {name: [*part.train, *part.dev, *part.test] for name, part in parts.items()}
    positions = {name: [at for at, e in enumerate(own) if e.label is not None] for name, own in rows.items()}
    labelled = {name: [rows[name][at] for at in positions[name]] for name in rows}
    whole = {
        name: Splits(labelled[name], labels=part.labels, task=getattr(part.train, "task", {}) | dict(part.task))
        for name, part in parts.items()
    }
    plan = Plan.of(whole, tasks or {}, {})

    with showing_progress(progress):
        for note in dict.fromkeys(note for part in parts.values() for note in getattr(part.train, "notes", ())):
            logger.info(note)
        results = _predictions(plan, encoder, seed, progress, device=device, precision=precision)
        if others := [name for name in labelled if name not in results]:
            logger.warning(f"{quote_list(others)}: only equal texts were compared, because of the kind, head or size.")
    suspects = {}
    for name, examples in labelled.items():
        doubts = from_predictions(results[name], examples) if name in results else {}
        worst_first = sorted(
            with_conflicts(doubts, plan.fitted[name], examples).items(), key=lambda row: -row[1].weight
        )
        suspects[name] = [_suspect(positions[name][at], examples[at], doubt) for at, doubt in worst_first]
    return Audit(suspects, {name: len(examples) for name, examples in labelled.items()})


def _predictions(plan: Plan, encoder: Any, seed: int, progress: bool, **hardware: Any) -> Results:
    sizes = {name: len(part.train) for name, part in plan.given.items()}
    names = [
        n
        for n, task in plan.tasks.items()
        if can_probe(task) and _MIN_ROWS <= sizes[n] <= MAX_ROWS_TIMES_OUTPUTS // task.outputs - task.outputs
    ]
    if not names:
        return {}
    splits = {name: plan.given[name] for name in names}
    plan = replace(plan, tasks={name: plan.tasks[name] for name in names}, given=splits, splits=splits, notes=[])
    if not isinstance(encoder, BertEncoder):
        encoder = BertEncoder.from_pretrained(encoder or default_encoder(plan), **hardware)
    for note in plan.notes:
        logger.info(note)
    plan = plan.with_task_defaults(encoder, None, probe=True, frozen=False)
    require(plan.probed, "An encoder from scratch knows nothing to judge labels by. Give a pre-trained one.")
    # Where most rows are linked by shared texts, no even folds keep them apart.
    random = np.random.default_rng(seed)
    folds = assign_folds(splits, plan.fitted, seed) or {name: random.permutation(sizes[name]) % FOLDS for name in names}
    given = Given(Budget(), None, {"seed": seed}, (), progress, frozen=False)
    return out_of_fold(MultiTaskModel(encoder, plan.tasks, seed=seed), replace(plan, folds=folds), given)


def _suspect(index: int, example: Example, doubt: Doubt) -> Suspect:
    place = re.fullmatch(r"(.*), \w+ (\d+)", example.origin or "", re.S)
    file, line = (place[1], int(place[2])) if place else (example.origin, None)
    confidence = None if doubt.confidence is None else round(float(doubt.confidence), 4)
    return Suspect(
        index,
        file,
        line,
        example.id,
        example.text,
        example.text_pair,
        example.label,
        doubt.suggested,
        confidence,
        doubt.reason,
    )
