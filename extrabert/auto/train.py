"""From labelled examples to a trained model in one call."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from extrabert import distributed
from extrabert.auto.output_folder import OutputFolder
from extrabert.auto.plan import PLAN_VERSION, Plan, TaskChoice
from extrabert.data.formats.frames import is_table
from extrabert.data.reader import Labels, read_tasks
from extrabert.data.tables.columns import OneOrMore
from extrabert.errors import quote_list, require
from extrabert.gradients import Strategy
from extrabert.log import logger, showing_progress
from extrabert.model import BertEncoder
from extrabert.model.checkpoints.files import TASKS_FILE
from extrabert.multitask import MultiTaskModel
from extrabert.multitask.examples import Data
from extrabert.storage.folders import reserved
from extrabert.training.callbacks import Callback
from extrabert.training.checkpoints import AlreadyFinishedError
from extrabert.training.settings import Settings
from extrabert.training.trainer import MultiTaskTrainer, temporarily_frozen

DEFAULT_ENCODER = "google-bert/bert-base-uncased"


def train(
    data: Mapping[str, Data] | Any,
    encoder: str | Path | BertEncoder | MultiTaskModel = DEFAULT_ENCODER,
    epochs: int | None = None,
    *,
    text: OneOrMore | None = None,
    label: Labels | None = None,
    tasks: Mapping[str, TaskChoice] | None = None,
    dev: Mapping[str, Data] | Any = None,
    strategy: Strategy | None = None,
    max_steps: int | None = None,
    minutes: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    precision: str = "auto",
    frozen: bool = False,
    max_length: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> MultiTaskModel:
    """Work out each task from its examples, hold out dev sets where there are none, train, and return the model.

    What it decides is logged, shown on standard error unless `progress` is false, and kept in `model.report`.

    Args:
        data: Each task's examples or DataFrame, by name. Or one DataFrame or file, of which `text` and `label` name
            the columns as in `data.read_tasks`. `dev` may then be one too.
        encoder: A hub name, a folder or an encoder, of which a copy is trained. Or a trained model: it gets the new
            tasks when training ends, and answers as before until then.
        epochs: By default three, and more for small data. `max_steps` and `minutes` are as in `fit`.
        tasks: Overrules a guess with a `Task`, a kind's name, or a dict of `kind` and the task's arguments.
        out: A folder for the model, its `report.html` and the checkpoint that `resume` carries on from.
        overwrite: Let the model replace one that is in `out`.
        frozen: Train only the heads.
        device, precision, max_length: For an encoder that is given by name.
        settings: As for `MultiTaskTrainer`.

    >>> eb.train({"sentiment": reviews}, encoder).predict("sentiment", ["A lovely film.", "The food was awful."])
    ['positive', 'negative']
    """
    require(out is not None or not resume, "resume=True needs the run's folder. Give it as out=.")
    checked = Settings.of(settings)
    if is_table(data):
        data = read_tasks(data, text=text, label=label)
    else:
        require(text is label is None, "text= and label= name the columns of one table. Leave them out, or give one.")
    if is_table(dev):
        dev = dict.fromkeys(data, dev)
    folder = None if out is None else Path(out).expanduser()
    earlier = encoder if isinstance(encoder, MultiTaskModel) else None
    with reserved(folder), showing_progress(progress):
        output = folder and OutputFolder(folder, overwrite=overwrite, resume=resume)
        version = output.plan_version if output else PLAN_VERSION
        plan = Plan.of(data, tasks or {}, {} if dev is None else dev, earlier, version)
        model = _model_to_train(encoder, plan, checked.seed, device=device, precision=precision, max_length=max_length)
        plan = plan.with_dev_sets(model.encoder.learnt_rows, model.provenance, checked.seed)
        if without_data := [name for name in model.tasks if name not in data]:
            plan.notes.append(f"The encoder is frozen, so that {quote_list(without_data)} stay as they are.")
        trainer = MultiTaskTrainer(model, strategy, callbacks=callbacks, progress=progress, **settings)
        if (epochs, max_steps, minutes) == (None, None, None):
            epochs = plan.choose_epochs(checked.batch_size, model.encoder.tokenizer, share_rows=trainer.share_rows)
        for note in plan.notes if distributed.is_main() else ():
            logger.info(note)

        checkpoint = output.checkpoints if output else None
        try:
            with temporarily_frozen([model.encoder] if frozen or without_data else []):
                report = trainer.fit(
                    plan.splits, epochs, max_steps=max_steps, minutes=minutes, checkpoint=checkpoint, resume=resume
                )
        except AlreadyFinishedError:
            hardware: dict[str, Any] = {"device": model.encoder.device, "precision": model.encoder.asked_precision}
            model = MultiTaskModel.from_pretrained(Path(out or ""), **hardware)
        else:
            report.notes[:0] = plan.notes
            if output:
                output.save(model, report)
    if earlier:
        earlier.become(model)
    return earlier or model


def _model_to_train(
    start: str | Path | BertEncoder | MultiTaskModel, plan: Plan, seed: int, **loading: Any
) -> MultiTaskModel:
    """Always a copy. The user's object keeps answering as it did, and a call that fails or stops leaves it so."""
    if isinstance(start, BertEncoder):
        return MultiTaskModel(copy.deepcopy(start), plan.tasks, seed=seed)
    if isinstance(start, MultiTaskModel):
        model = copy.deepcopy(start)
        for name, task in plan.tasks.items():
            if name in model.tasks:
                model.tasks[name] = task
            else:
                model.add_task(name, task, seed=seed)
        return model
    if (Path(start).expanduser() / TASKS_FILE).exists():
        plan.notes.append(
            f"Took only the encoder of {start}. To keep its tasks, load it with eb.MultiTaskModel.from_pretrained."
        )
    return MultiTaskModel(BertEncoder.from_pretrained(start, **loading), plan.tasks, seed=seed)
