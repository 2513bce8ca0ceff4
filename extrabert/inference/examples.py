"""From what users give to the examples that a task takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from extrabert.data import Example, Split, Splits
from extrabert.data.example import Input, as_examples
from extrabert.errors import InputError
from extrabert.tasks import Task
from extrabert.tasks.task import Use
from extrabert.tokenization import Tokenizer

Data = Splits | Sequence[Example]


def dev_of(data: Data) -> Sequence[Example]:
    """A data set of one part, as a table without a split column gives, is all there is to score."""
    if not isinstance(data, Splits):
        return data
    parts = [part for part in (data.train, data.dev, data.test) if part]
    return parts[0] if len(parts) == 1 else data.dev


def as_splits(name: str, data: Data, dev: Data | None) -> Splits:
    """Dev examples that are given apart replace the data set's own. A generator is read here, once."""
    splits = data if isinstance(data, Splits) else Splits(data)
    with naming_task(name):
        parts = splits.train, splits.dev if dev is None else dev_of(dev)
        train, dev = (part if isinstance(part, Split) else list(as_examples(part)) for part in parts)
    return replace(splits, train=train, dev=dev)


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
