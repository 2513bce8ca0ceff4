"""From a trained model and its data to a smaller model with the same tasks, in one call."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from extrabert import distributed
from extrabert.auto.encoder_choice import reading_problems
from extrabert.auto.output_folder import OutputFolder
from extrabert.auto.plan import Plan
from extrabert.auto.recipe import Given, epochs_for
from extrabert.auto.train import fit_and_save
from extrabert.data import Example
from extrabert.data.example import Input
from extrabert.data.formats.frames import is_table
from extrabert.distillation.reading import read_labelled, read_unlabelled
from extrabert.distillation.student import Student, student_encoder, student_task
from extrabert.distillation.teaching import taught
from extrabert.errors import quote_list, require, require_choice
from extrabert.inference.examples import Data
from extrabert.log import logger, showing_progress
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Standing
from extrabert.storage.folders import reserved
from extrabert.training.callbacks import Callback
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings

_EPOCHS = 4
_TEXTS_TIMED = 256


def distil(
    teacher: MultiTaskModel | str | Path,
    data: Mapping[str, Data] | Any,
    student: Student = None,
    epochs: int | None = None,
    *,
    unlabelled: Iterable[Input] | Any = (),
    dev: Mapping[str, Data] | Any = None,
    max_steps: int | None = None,
    minutes: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    precision: str = "auto",
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> MultiTaskModel:
    """Train a smaller model to answer as the teacher does. Its `report` sets its scores, speed and size beside those.

    Every task learns from every text that suits it: its own, the other tasks' and the unlabelled ones.

    Args:
        teacher: A trained model, or its folder. It stays as it is.
        data: The teacher's labelled examples by task, or one table with its columns.
        student: A hub name, a folder or an encoder; or how many of the teacher's lowest layers to keep. By default
            a MiniLM for a base-size teacher of classes, numbers or several labels, and else a third of the layers.
        unlabelled: More texts or pairs, or a table of them.
        epochs: By default four, and more for small data. The other arguments are as for `train`.

    >>> teacher = eb.train({"sentiment": reviews}, encoder)
    >>> small = eb.distil(teacher, {"sentiment": reviews}, student=1, unlabelled=["A fine film.", "Dull."])
    >>> len(small.encoder.layers), small.report.student.megabytes < small.report.teacher.megabytes
    (1, True)
    """
    require(out is not None or not resume, "resume=True needs the run's folder. Give it as out=.")
    checked, budget = Settings.of(settings), Budget(epochs, max_steps, minutes)
    folder = None if out is None else Path(out).expanduser()
    if isinstance(teacher, str | Path):
        teacher = MultiTaskModel.from_pretrained(teacher, device=device, precision=precision)
    require(isinstance(teacher, MultiTaskModel), "teacher must be a trained model, loaded without backend=.")
    require(
        not teacher.untrained, f"The teacher has not learnt {quote_list(sorted(teacher.untrained))}. Train it first."
    )
    is_teachers = folder and folder.resolve() == Path(teacher.encoder.name).expanduser().resolve()
    require(not is_teachers, f"{out} holds the teacher. Give the student another out=.")

    with reserved(folder), showing_progress(progress):
        output = OutputFolder(folder, overwrite=overwrite, resume=resume) if folder else None
        labelled = _with_unlearnt_dev_rows(teacher, data, dev, checked.seed)
        notes = list(dict.fromkeys(labelled.notes))
        encoder = student_encoder(student, teacher, labelled.splits, notes.append, device=device, precision=precision)
        lessons = taught(teacher, labelled.splits, read_unlabelled(teacher, unlabelled), progress=progress)

        plan = Plan.of(lessons, {name: student_task(task) for name, task in teacher.tasks.items()}, {})
        # A teacher that cuts its texts on purpose has a student that does.
        is_cut = teacher.encoder.tokenizer.max_length < min(
            teacher.encoder.config.positions, encoder.tokenizer.max_length
        )
        if is_cut:
            encoder.tokenizer.max_length = teacher.encoder.tokenizer.max_length
        plan = plan.with_task_defaults(encoder, None, probe=True, frozen=False)
        model = MultiTaskModel(encoder, plan.tasks, seed=checked.seed)
        plan = plan.with_dev_sets(encoder.learnt_rows, model.provenance, checked.seed)
        unscored = [name for name, part in lessons.items() if not part.dev and plan.splits[name].dev]
        if unscored:
            notes.append(
                f"The teacher has learnt every labelled row of {quote_list(unscored)}, so those dev scores only "
                "measure agreement with it. For true scores, give new examples as dev."
            )
        plan.notes[:0] = notes
        plan.notes.extend(reading_problems(encoder.tokenizer, {name: part.train for name, part in lessons.items()}))
        for note in plan.notes if distributed.is_main() else ():
            logger.info(note)
        if budget == Budget():
            budget = Budget(max(_EPOCHS, epochs_for(plan.count_rows(encoder.tokenizer), checked.batch_size)))
        # The teacher's probabilities and the added texts can train every layer without overfitting.
        given = Given(budget, None, {"frozen_layers": 0} | settings, callbacks, progress, frozen=False)
        return fit_and_save(model, plan, given, output, resume, partial(_compare, teacher, plan, unscored))


def _with_unlearnt_dev_rows(teacher: MultiTaskModel, data: Any, dev: Any, seed: int) -> Plan:
    """The rows that the teacher's own training held out are held out again."""
    data, dev = (read_labelled(teacher, part) if is_table(part) else part for part in (data, dev))
    for name in data if isinstance(data, Mapping) else ():
        require_choice("task of the teacher:", name, teacher.tasks)
    plan = Plan.of(data, {}, {} if dev is None else dev, teacher)
    splits = plan.with_dev_sets(teacher.encoder.learnt_rows, teacher.provenance, seed).splits
    return replace(plan, splits={name: replace(part, test=plan.given[name].test) for name, part in splits.items()})


def _compare(teacher: MultiTaskModel, plan: Plan, unscored: Sequence[str], student: MultiTaskModel) -> None:
    scored = [name for name in (student.scores.tasks if student.scores else ()) if name not in unscored]
    # Agreement with the teacher must not be saved as if it were accuracy.
    student.scores = student.summarise({name: student.report.scores[name] for name in scored}) if scored else None
    dev = {name: plan.splits[name].dev for name in scored}
    texts = {name: list(part.train[:_TEXTS_TIMED]) for name, part in plan.splits.items()}
    student.report.teacher, student.report.student = (_standing(model, dev, texts) for model in (teacher, student))


def _standing(model: MultiTaskModel, dev: Mapping[str, Data], texts: Mapping[str, list[Example]]) -> Standing:
    batches = [model.tasks[name].expand(own, model.encoder.tokenizer)[:_TEXTS_TIMED] for name, own in texts.items()]
    seconds = []
    for _ in range(2):  # The first round fills caches.
        started = time.perf_counter()
        for name, examples in zip(texts, batches, strict=True):
            model.predict_counting_cuts([name], examples)
        seconds.append(time.perf_counter() - started)
    megabytes = sum(weight.nbytes for weight in model.parameters()) / 1e6
    return Standing(model.evaluate_all(dev) if dev else None, megabytes, sum(map(len, batches)) / seconds[-1])
