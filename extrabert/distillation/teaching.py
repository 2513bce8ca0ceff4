"""The student's training examples: every text that suits a task, with the teacher's answer to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from tqdm import tqdm

from extrabert.data import Example, Split, Splits
from extrabert.data.example import chunked
from extrabert.data.learnt_rows import row_keys
from extrabert.decoding.arrays import on_host
from extrabert.errors import InputError, require
from extrabert.multitask import MultiTaskModel
from extrabert.tasks import Classification, Encoded, MultiLabel, QuestionAnswering, Regression, Tagging, Task
from extrabert.tasks.task import SoftExample, Use

# Softer probabilities show which wrong labels the teacher finds nearly right.
TEMPERATURE = 2.0
_TRUE_LABEL_SHARE = 0.5
_TEXTS_AT_A_TIME = 2048


def taught(
    teacher: MultiTaskModel, data: Mapping[str, Splits], unlabelled: Sequence[Example], *, progress: bool
) -> dict[str, Splits]:
    """No dev or test text is learnt, whichever file it comes from. The teacher reads each text once."""
    empty, answers = Splits([]), {name: dict[Example, Any]() for name in teacher.tasks}
    texts = _texts_by_tasks(teacher.tasks, data, unlabelled)
    total = sum(map(len, texts.values()))
    with tqdm(
        total=total, desc="The teacher labels", unit=" texts", delay=2, disable=None if progress else True
    ) as bar:
        for tasks, examples in texts.items():
            for chunk in chunked(examples, _TEXTS_AT_A_TIME):
                results = teacher.map_outputs(teacher.encode_rows(tasks, chunk), _answers)
                for name in tasks:
                    answers[name].update((e, result[name]) for e, result in zip(chunk, results, strict=True))
                bar.update(len(chunk))

    splits = {}
    for name, task in teacher.tasks.items():
        own = data.get(name, empty)
        train = list(_examples(task, own.train, answers[name]))
        train += [] if task.needs_labels else [e for e in unlabelled if not e.is_pair and _suits(task, e, "train")]
        require(train, f"No text suits the task {name!r}. Give it data or unlabelled texts, or remove it first.")
        dev = [_with_true_probabilities(task, example) for example in own.dev]
        splits[name] = Splits(Split(train, reading=teacher.provenance[name].reading), dev)
    return splits


def _texts_by_tasks(
    tasks: Mapping[str, Task], data: Mapping[str, Splits], unlabelled: Sequence[Example]
) -> dict[tuple[str, ...], list[Example]]:
    """A question with its passage suits only question answering, and other tasks' pairs do not suit that."""
    learners = {name: task for name, task in tasks.items() if task.needs_labels}
    asks = {name: isinstance(task, QuestionAnswering) for name, task in tasks.items()}
    sources = [(splits.train, [n for n in learners if asks[n] == asks[name]]) for name, splits in data.items()]
    held = row_keys((e for splits in data.values() for e in [*splits.dev, *splits.test]), labelled=True)
    tasks_of: dict[Example, set[str]] = {}
    for examples, names in [*sources, (unlabelled, list(learners))]:
        for example in compress(examples, ~np.isin(row_keys(examples, labelled=True), held)):
            tasks_of.setdefault(_bare(example), set()).update(names)
    forms = {name: data[name].train[0].is_pair for name in data if tasks[name].takes_pairs is None}
    texts: dict[tuple[str, ...], list[Example]] = {}
    for example, names in ((e, [n for n in learners if n in own]) for e, own in tasks_of.items()):
        names = [n for n in names if forms.get(n) in (None, example.is_pair) and _suits(tasks[n], example, "predict")]
        if names:
            texts.setdefault(tuple(names), []).append(example)
    return texts


def _answers(task: Task, outputs: Any, items: Sequence[Encoded]) -> list[tuple[Any, Any]]:
    """Each answer, with its labels' probabilities where the kind can learn from those."""
    answers = task.decode(outputs, items)
    if type(task) not in (Classification, MultiLabel):
        return [(answer, None) for answer in answers]
    softened = outputs / TEMPERATURE if type(task) is Classification else outputs
    return list(zip(answers, on_host(task.served(softened)), strict=True))


def _examples(task: Task, labelled: Sequence[Example], answers: Mapping[Example, Any]) -> Iterator[Example]:
    """A true label is mixed with the teacher's answer where the kind allows, and else replaces it."""
    for example in labelled:
        answer, probabilities = answers.get(_bare(example), (None, None))
        if type(task) is Regression and answer is not None:
            yield replace(example, label=answer + _TRUE_LABEL_SHARE * (example.label - answer))
        else:
            yield _with_true_probabilities(task, example, probabilities)
    known = set(map(_bare, labelled))
    for example, (answer, probabilities) in answers.items():
        if example in known:
            continue
        if probabilities is not None:
            yield _soft(example, answer, probabilities)
        elif _suits(task, lesson := _with_answer(task, example, answer), "train"):
            yield lesson


def _with_answer(task: Task, example: Example, answer: Any) -> Example:
    are_tagged_words = isinstance(task, Tagging) and example.spans is None and not task.serving_notes()["entities"]
    if are_tagged_words:
        spans = tuple((word["start"], word["end"]) for word in answer)
        return replace(example, label=[word["label"] for word in answer], spans=spans)
    return replace(example, label=answer)


def _with_true_probabilities(task: Task, example: Example, teachers: Any = None) -> Example:
    if type(task) not in (Classification, MultiLabel):
        return example
    target = np.asarray(task.target(example.label), np.float32)
    true = target if target.ndim else (np.arange(task.outputs) == target).astype(np.float32)
    if teachers is not None:
        # -1 marks a label that is unknown.
        true = np.where(true < 0, teachers, teachers + _TRUE_LABEL_SHARE * (true - teachers))
    return _soft(example, example.label, true)


def _soft(example: Example, label: Any, probabilities: Any) -> SoftExample:
    return SoftExample(example.text, example.text_pair, label, origin=example.origin, probabilities=probabilities)


def _bare(example: Example) -> Example:
    return Example(example.text, example.text_pair, spans=example.spans)


def _suits(task: Task, example: Example, use: Use) -> bool:
    try:
        task.check(example, use)
    except InputError:
        return False
    return True
