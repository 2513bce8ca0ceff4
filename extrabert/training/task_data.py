"""One task's examples for a run: checked, and tokenized once."""

from collections.abc import Sequence

from extrabert.data import Example, Splits
from extrabert.errors import require
from extrabert.inference.examples import check_examples, naming_task, prepared
from extrabert.tasks import Encoded, Task
from extrabert.tokenization import Tokenizer
from extrabert.training.dev_rows import RunRows


class TaskData:
    """Every process holds all of it.

    Attributes:
        task: The task, fitted to the training examples.
        dev: The examples of `given_dev` that the weights never learn.
        drawn: How many examples have been trained on, counting repeats.
        compares_rows: The task's loss must see all of a step's rows at once.
    """

    def __init__(self, name: str, task: Task, data: Splits, tokenizer: Tokenizer, rows: RunRows | None = None) -> None:
        self.task = fitted(name, task, data.train)
        self.train = prepared(name, self.task, data.train, "train", tokenizer)
        self.given_dev = self.dev = prepared(name, self.task, data.dev, "score", tokenizer)
        unseen, self.dev_in_training, self.dev_learnt_earlier = rows.unlearnt_dev(name) if rows else (data.dev, 0, 0)
        if len(unseen) < len(data.dev):
            self.dev = prepared(name, self.task, unseen, "score", tokenizer)
        with naming_task(name):
            self.encoded_train: Sequence[Encoded] = self.task.encode(self.train, tokenizer, labelled=True)
        require(self.encoded_train, f"Task {name!r} has only empty texts to train on. Give it others.")
        self.encoded_dev: Sequence[Encoded] = self.task.encode(self.dev, tokenizer, labelled=False)
        self.cut = sum(item.cut for item in [*self.encoded_train, *self.encoded_dev])
        self.drawn = 0
        self.compares_rows = task.compares_rows

    def __len__(self) -> int:
        """Each window of a long text counts as an example."""
        return len(self.encoded_train)


def fitted(name: str, task: Task, examples: Sequence[Example]) -> Task:
    checked = list(check_examples({name: task}, examples, "train"))
    require(checked, f"Task {name!r} has no training examples. Give it some, or leave it out of the data.")
    with naming_task(name):
        task = task.fit(checked)
        require(isinstance(task, Task), "fit must return the task: `self`, or a copy from dataclasses.replace.")
    return task
