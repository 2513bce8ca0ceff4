"""From what users give to the examples that a task takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from extrabert.data import Example, Splits
from extrabert.data.example import Input, as_examples
from extrabert.errors import InputError
from extrabert.model import Tokenizer
from extrabert.tasks import Task
from extrabert.tasks.task import Use

Data = Splits | Sequence[Example]


def train_of(data: Data) -> Sequence[Example]:
    return data.train if isinstance(data, Splits) else data


def dev_of(data: Data) -> Sequence[Example]:
    return data.dev if isinstance(data, Splits) else data


def check_examples(tasks: Mapping[str, Task], inputs: Iterable[Input], use: Use) -> Iterator[Example]:
    """Yield the inputs as examples, and stop with an error that names the first one that does not suit a task."""
    for index, example in enumerate(as_examples(inputs, words=any(task.takes_words for task in tasks.values()))):
        for name, task in tasks.items():
            try:
                task.check(example, use)
            except InputError as error:
                place = example.origin or f"example {index}" + ("" if example.id is None else f" (id {example.id})")
                raise InputError(f"Task {name!r}, {place}: {error}") from None
        yield example


def prepared(name: str, task: Task, inputs: Iterable[Input], use: Use, tokenizer: Tokenizer) -> Sequence[Example]:
    """The checked examples to train on or score."""
    checked = list(check_examples({name: task}, inputs, use))
    with naming_task(name):
        return task.expand(checked, tokenizer)


@contextmanager
def naming_task(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Task {name!r}: {error}") from None
