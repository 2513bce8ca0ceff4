"""From labelled examples to a trained model in one call."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from extrabert import distributed
from extrabert.auto.encoder_choice import default_encoder, reading_problems
from extrabert.auto.familiar_texts import record_familiar_texts
from extrabert.auto.fitting import fit
from extrabert.auto.growing import OwnLayers, keeping_old_answers, layers_by_task
from extrabert.auto.output_folder import OutputFolder
from extrabert.auto.plan import PLAN_VERSION, Plan, TaskChoice
from extrabert.auto.recipe import Given
from extrabert.data.formats.frames import is_table
from extrabert.data.reader import Labels, read_tasks
from extrabert.data.tables.columns import OneOrMore
from extrabert.errors import quote_list, quoted, require
from extrabert.gradients import Strategy
from extrabert.inference.examples import Data
from extrabert.inference.predictor import Predictor
from extrabert.log import logger, showing_progress
from extrabert.model import BertEncoder
from extrabert.model.checkpoints.files import TASKS_FILE
from extrabert.multitask import MultiTaskModel
from extrabert.storage.folders import reserved
from extrabert.training.callbacks import Callback
from extrabert.training.checkpoints import AlreadyFinishedError
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings


def train(
    data: Mapping[str, Data] | Any,
    encoder: str | Path | BertEncoder | MultiTaskModel | None = None,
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
    own_layers: OwnLayers = None,
    probe: bool = True,
    max_length: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> MultiTaskModel:
    """Work out each task from its examples, choose an encoder and a recipe, train, and return the model.

    It first fits a probe, which is a linear head on the frozen encoder. It fine-tunes from there where that pays.
    What it decides is logged, shown on standard error unless `progress` is false, and kept in `model.report`.

    Args:
        data: Each task's examples or DataFrame, by name. Or one DataFrame or file, of which `text` and `label` name
            the columns as in `data.read_tasks`. `dev` may then be one too.
        encoder: A hub name, a folder or an encoder, of which a copy is trained. Or a trained model: it gets the new
            tasks when training ends, and answers as before until then. By default, the data's language, size and
            kinds choose one.
        epochs: By default up to two after a probe, three without one, and more for small data.
            `max_steps` and `minutes` are as in `fit`.
        tasks: Overrules a guess with a `Task`, a kind's name, or a dict of `kind` and the task's arguments.
        out: A folder for the model, its `report.html` and the checkpoint that `resume` carries on from.
        overwrite: Let the model replace one that is in `out`.
        frozen: Train only the heads.
        own_layers: How many top layers every task, or each named one, trains a copy of for itself. By default a task
            that is added to a trained model gets as many as it needs, and others get none.
        probe: False fine-tunes from fresh heads, with the settings of `MultiTaskTrainer`.
        device, precision, max_length: For an encoder that is given by name.
        settings: As for `MultiTaskTrainer`.

    >>> eb.train({"sentiment": reviews}, encoder).predict("sentiment", ["A lovely film.", "The food was awful."])
    ['positive', 'negative']
    """
    require(out is not None or not resume, "resume=True needs the run's folder. Give it as out=.")
    seed = Settings.of(settings).seed
    require(isinstance(strategy, Strategy | None), f"strategy must be like eb.Sum(), not {quoted(strategy)}.")
    budget = Budget(epochs, max_steps, minutes)
    if is_table(data):
        data = read_tasks(data, text=text, label=label)
    else:
        require(text is label is None, "text= and label= name the columns of one table. Leave them out, or give one.")
    if is_table(dev):
        dev = dict.fromkeys(data, dev)
    folder = None if out is None else Path(out).expanduser()
    earlier = encoder if isinstance(encoder, MultiTaskModel) else None
    with reserved(folder), showing_progress(progress):
        output = OutputFolder(folder, overwrite=overwrite, resume=resume) if folder else None
        version = output.plan_version if output else PLAN_VERSION
        plan = Plan.of(data, tasks or {}, {} if dev is None else dev, earlier, version)
        start = _load(encoder, plan, device=device, precision=precision, max_length=max_length)
        loaded = start.encoder if isinstance(start, MultiTaskModel) else start
        without_data = [name for name in plan.old_tasks if name not in data]
        chosen_layers = layers_by_task(own_layers, plan)
        given = Given(budget, strategy, settings, callbacks, progress, frozen or loaded.frozen)
        given = keeping_old_answers(given, plan, earlier, chosen_layers) if without_data and earlier else given
        plan = plan.with_task_defaults(loaded, max_length, probe=probe, frozen=given.frozen)
        model = _with_tasks(start, plan, seed)
        for name, count in chosen_layers.items():
            model.give_own_layers(name, count)
        # Each fold is one more run, which someone who says how to train does not expect.
        plan = plan.with_dev_sets(
            loaded.learnt_rows, model.provenance, seed, may_cross_validate=given.leaves_training_open
        )
        if without_data:
            plan.notes.append(f"The shared layers are frozen, so that {quote_list(without_data)} stay as they are.")
        for note in plan.notes if distributed.is_main() else ():
            logger.info(note)
        for problem in reading_problems(model.encoder.tokenizer, {n: part.train for n, part in plan.given.items()}):
            plan.notes.append(problem)
            logger.warning(problem)

        model = fit_and_save(model, plan, given, output, resume)
    if earlier:
        earlier.become(model)
    return earlier or model


def fit_and_save(
    model: MultiTaskModel,
    plan: Plan,
    given: Given,
    output: OutputFolder | None,
    resume: bool,
    before_saving: Callable[[MultiTaskModel], None] = lambda model: None,
) -> MultiTaskModel:
    """Resuming a run that has finished gives its saved model."""
    try:
        model = fit(model, plan, given, output.checkpoints if output else None, resume)
    except AlreadyFinishedError:
        hardware: dict[str, Any] = {"device": model.encoder.device, "precision": model.encoder.asked_precision}
        return MultiTaskModel.from_pretrained(output.folder if output else "", **hardware)
    model.report.notes[:0] = plan.notes
    record_familiar_texts(model, plan.splits)
    before_saving(model)
    if output:
        output.save(model, model.report)
    return model


def _load(
    start: str | Path | BertEncoder | MultiTaskModel | None, plan: Plan, **loading: Any
) -> BertEncoder | MultiTaskModel:
    """Always a copy. The user's object keeps answering as it did, and a call that fails or stops leaves it so."""
    if isinstance(start, BertEncoder | MultiTaskModel):
        return copy.deepcopy(start)
    require(not isinstance(start, Predictor), "A model on an engine cannot be trained. Load it without backend=.")
    if start is None:
        start = default_encoder(plan)
    elif (Path(start).expanduser() / TASKS_FILE).exists():
        plan.notes.append(
            f"Took only the encoder of {start}. To keep its tasks, load it with eb.MultiTaskModel.from_pretrained."
        )
    return BertEncoder.from_pretrained(start, **loading)


def _with_tasks(start: BertEncoder | MultiTaskModel, plan: Plan, seed: int) -> MultiTaskModel:
    if isinstance(start, BertEncoder):
        return MultiTaskModel(start, plan.tasks, seed=seed)
    for name, task in plan.tasks.items():
        if name in start.tasks:
            if added := getattr(task, "labels", ())[len(getattr(start.tasks[name], "labels", ())) :]:
                start.add_labels(name, added)
                plan.notes.append(f"{name}: added the new labels {quote_list(added)}.")
            start.tasks[name] = task
        else:
            start.add_task(name, task, seed=seed)
    return start
