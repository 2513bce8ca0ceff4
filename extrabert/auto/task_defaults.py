"""The settings of a new task that the user left open, and that its data or its encoder decide."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from extrabert.data import Example
from extrabert.errors import quoted
from extrabert.heads import Linear, Siamese
from extrabert.model import BertEncoder
from extrabert.tasks import Classification, MultiLabel, Regression, Task

Note = Callable[[str], None]

MAX_TOKENS_OF_A_TEXT = 8192
# Of an even share: with two classes, one with under a tenth of the rows.
_RARE = 0.2
_MAX_ROWS_A_CLASS_FOR_NAMES = 20
_MAX_OUTPUTS_OF_A_PROBE = 1000


def answers_whole_texts(task: Task) -> bool:
    """The built-in kinds that the recipe was measured on. A subclass may mean something else by its outputs."""
    return type(task) in (Classification, Regression, MultiLabel)


def can_probe(task: Task) -> bool:
    """Whether the head's only weights are those of its output layer."""
    head = task.head.top if type(task.head) is Siamese and task.head.projection is None else task.head
    return answers_whole_texts(task) and type(head) is Linear and task.outputs <= _MAX_OUTPUTS_OF_A_PROBE


def with_defaults(
    name: str, task: Task, examples: Sequence[Example], encoder: BertEncoder, max_length: int | None, note: Note
) -> Task:
    if not answers_whole_texts(task):
        return task
    tokenizer = encoder.tokenizer
    is_cut_on_purpose = max_length is not None or tokenizer.max_length < encoder.config.positions
    if task.max_windows is None and not (is_cut_on_purpose or examples[0].is_pair or task.head.sees_boundaries):
        task = replace(task, max_windows=max(1, MAX_TOKENS_OF_A_TEXT // tokenizer.max_length))
    return _for_rare_classes(name, task, examples, note) if isinstance(task, Classification) else task


def with_mean_pooling(task: Task, encoder: BertEncoder) -> Task:
    """The first token's vector says little before fine-tuning, unless the checkpoint was trained for it."""
    return replace(task, head=task.head.with_default_pooling(encoder.trained_pooling or "mean"))


def as_siamese(task: Task, encoder: BertEncoder) -> Task | None:
    """A sentence encoder compares two texts' vectors without any training. None if the user chose the head."""
    is_default = task.head == Linear().with_default_pooling(encoder.trained_pooling)
    if not (is_default and answers_whole_texts(task) and encoder.trained_pooling):
        return None
    return replace(task, head=Siamese(top=Linear(), pooling=encoder.trained_pooling))


def label_names(task: Task, examples: Sequence[Example]) -> list[Example]:
    """With a few rows for each class, a name such as `card_arrival` is worth one more."""
    if not isinstance(task, Classification) or examples[0].is_pair:
        return []
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(label)).strip() for label in task.labels]
    are_words = all(isinstance(x, str) for x in task.labels) and all(re.fullmatch(r"\D{3,}", n) for n in names)
    if not are_words or len(examples) > _MAX_ROWS_A_CLASS_FOR_NAMES * len(names):
        return []
    return [Example(name, label=label) for name, label in zip(names, task.labels, strict=True)]


def _for_rare_classes(name: str, task: Classification, examples: Sequence[Example], note: Note) -> Task:
    counts = Counter(task.labels[task.index(example.label)] for example in examples)
    rarest, count = counts.most_common()[-1]
    if task.favour_rare is not None or task.metric == "accuracy" or count >= _RARE * len(examples) / len(counts):
        return task
    positive = rarest if task.positive is None and task.outputs == 2 else task.positive
    metric = task.metric or ("macro_f1" if positive is None else "f1")
    note(
        f"{name}: {quoted(rarest)} has only {count / len(examples):.1%} of the rows. So {metric} judges the model, and "
        "a rare label needs less probability to be chosen."
    )
    return replace(task, favour_rare=True, positive=positive, metric=metric)
