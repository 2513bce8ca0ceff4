"""The student's encoder and tasks."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from extrabert.auto.encoder_choice import MINILM, MULTILINGUAL_MINILM, is_english, sample
from extrabert.auto.task_defaults import answers_whole_texts
from extrabert.data import Splits
from extrabert.errors import require, require_count
from extrabert.heads import Dense, Linear
from extrabert.model import BertEncoder, hardware
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Classification, Retrieval, Task

Student = str | Path | BertEncoder | int | None

# The layers of the multilingual MiniLM, times its width squared. A teacher must be well above that to gain from it.
_WORK_OF_MINILM = 12 * 384**2


def student_encoder(
    student: Student, teacher: MultiTaskModel, data: Mapping[str, Splits], note: Callable[[str], None], **loading: Any
) -> BertEncoder:
    if student is None:
        student, reason = _choose(teacher, data)
        note(f"The student is {reason}.")
    if isinstance(student, BertEncoder):
        return copy.deepcopy(student).freeze(False)
    if isinstance(student, str | Path):
        return BertEncoder.from_pretrained(student, **loading)
    encoder = _lowest_layers(teacher.encoder, student).use_precision(loading["precision"])
    return encoder.to(hardware.choose_device(loading["device"], loading["precision"]))


def student_task(task: Task) -> Task:
    """A plain head becomes the default one, which suits the student's checkpoint and can be probed."""
    if type(task) is Retrieval:
        return Retrieval(weight=task.weight, scale=task.scale)
    if type(task) is Classification:
        # The teacher's answers to unlabelled texts can make a class look rare, which must not change what is scored.
        task = replace(task, favour_rare=bool(task.favour_rare))
    return replace(task, head=Linear()) if answers_whole_texts(task) and type(task.head) in (Linear, Dense) else task


def _choose(teacher: MultiTaskModel, data: Mapping[str, Splits]) -> tuple[str | int, str]:
    layers = teacher.encoder.config.num_hidden_layers
    is_large = layers * teacher.encoder.width**2 >= 2 * _WORK_OF_MINILM
    if is_large and all(map(answers_whole_texts, teacher.tasks.values())):
        name = MINILM if all(is_english(sample(splits.train)) for splits in data.values()) else MULTILINGUAL_MINILM
        return name, f"{name}, a small sentence encoder for these texts' language"
    kept = max(1, layers // 3)
    return kept, f"the lowest {kept} of the teacher's {layers} layers"


def _lowest_layers(teacher: BertEncoder, count: int) -> BertEncoder:
    """Dropping the top layers loses less than dropping any others (Sajjad et al. 2020)."""
    teacher.require_native("A student of the teacher's layers, in place of a checkpoint as student=,")
    require_count("student, as a number of layers,", count)
    require(count < len(teacher.layers), f"The teacher has {len(teacher.layers)} layer(s). Give the student fewer.")
    encoder = copy.deepcopy(teacher).freeze(False)
    changes: dict[str, int | Sequence[str]] = {"num_hidden_layers": count}
    if layer_types := getattr(encoder.config, "layer_types", None):
        changes["layer_types"] = layer_types[:count]
    encoder.layers, encoder.config = nn.ModuleList(encoder.layers[:count]), replace(encoder.config, **changes)  # type: ignore[arg-type]
    encoder.name, encoder.standardisers = f"{count} layers of {teacher.name}", {}
    return encoder
