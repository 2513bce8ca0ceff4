"""The model that users train, ask and save."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, Self

import torch
from torch import Tensor, nn

from extrabert.atomic import replacing_files
from extrabert.data import Example, Splits
from extrabert.data.example import Input, as_examples, in_chunks
from extrabert.errors import InputError, quoted, require, require_choice
from extrabert.model import BertEncoder, checkpoint, hardware
from extrabert.model.packing import passes_by_length
from extrabert.multitask import recipes, saving
from extrabert.multitask.scores import Scores
from extrabert.tasks import Encoded, Task

Data = Splits | Sequence[Example]


class MultiTaskModel(nn.Module):
    """One encoder, and a head for each named task. `seed` fixes the heads' first weights.

    >>> model = MultiTaskModel(encoder, {"team": Classification(["billing", "shipping"]), "stars": Regression(1, 5)})
    >>> model.predict("team", ["Where is my parcel?"])
    """

    def __init__(self, encoder: BertEncoder, tasks: Mapping[str, Task], *, seed: int = 0) -> None:
        super().__init__()
        require(isinstance(encoder, BertEncoder), "encoder must come from eb.BertEncoder.from_pretrained(name).")
        require(isinstance(tasks, Mapping) and tasks, "Give at least one task, as in {'stars': eb.Regression(1, 5)}.")
        self.encoder = encoder
        self.tasks: dict[str, Task] = {}
        # A list, because a ModuleDict would refuse task names such as "train" or "a.b".
        self.heads = nn.ModuleList()
        for name, task in tasks.items():
            self.add_task(name, task, seed=seed)

    def add_task(self, name: str, task: Task, *, seed: int = 0) -> None:
        """Give the model one more task, with a fresh head."""
        require(isinstance(name, str) and name not in self.tasks, f"A task needs a name of its own, not {name!r}.")
        require(isinstance(task, Task), f"{name!r} must be a task such as eb.Regression(0, 5), not {quoted(task)}.")
        recipes.to_json(task)  # What could not be saved should fail now, and not after training.
        if task.head.pooling == "pooler":
            self.encoder.require_pooler()
        with hardware.seeded(hardware.HOST, seed, zlib.crc32(name.encode())):
            self.heads.append(task.build(self.encoder).to(self.encoder.device))
        self.tasks[name] = task
        self.eval()

    def task(self, name: str) -> Task:
        require_choice("task", name, self.tasks)
        return self.tasks[name]

    def head(self, name: str) -> nn.Module:
        """The layers that belong to a task."""
        self.task(name)
        return self.heads[list(self.tasks).index(name)]

    def forward(self, batch: Mapping[str, Sequence[Encoded]]) -> dict[str, Tensor]:
        """Run the examples of all the batch's tasks through one encoder pass, and each through its task's head."""
        sequences = {name: [tokens for item in items for tokens in item.sequences] for name, items in batch.items()}
        vectors = self.encoder(self.encoder.pack([tokens for part in sequences.values() for tokens in part]))
        sizes = [sum(len(tokens.spans) for tokens in part) for part in sequences.values()]
        return {name: self._apply_head(name, rows) for name, rows in zip(batch, vectors.split(sizes), strict=True)}

    def predict(self, task: str, inputs: Iterable[Input], **options: Any) -> list[Any]:
        """Answer each text, pair or example, in order. `probabilities=True` gives a classifier's for every label."""
        answers = []
        for examples in in_chunks(self.checked(task, inputs, labelled=False)):
            encoded = self.tasks[task].encode(examples, self.encoder.tokenizer, labelled=False)
            answers += self.predict_encoded(task, encoded, **options)
        return answers

    @torch.no_grad()
    def predict_encoded(self, task: str, encoded: Sequence[Encoded], **options: Any) -> list[Any]:
        self.eval()
        answers: list[Any] = [None] * len(encoded)
        budget = hardware.tokens_per_prediction_pass(self.encoder.device)
        for members in passes_by_length([item.length for item in encoded], budget):
            items = [encoded[index] for index in members]
            decoded = self.tasks[task].decode(self({task: items})[task], items, **options)
            for index, answer in zip(members, decoded, strict=True):
                answers[index] = answer
        return answers

    def evaluate(self, task: str, examples: Data) -> dict[str, float]:
        """Score labelled examples, or the dev split of a data set."""
        labelled = list(self.checked(task, examples.dev if isinstance(examples, Splits) else examples, labelled=True))
        require(labelled, f"There are no examples to score {task!r} on. Give at least one labelled example.")
        return self.tasks[task].score(self.predict(task, labelled), [example.label for example in labelled])

    def evaluate_all(self, data: Mapping[str, Data]) -> Scores:
        """Score several tasks, and give the paper's overall score with them."""
        require(data, "Give the examples of at least one task, as in {'sentiment': sst.dev}.")
        return self.summarise({name: self.evaluate(name, examples) for name, examples in data.items()})

    def summarise(self, scores: Mapping[str, dict[str, float]]) -> Scores:
        """Add the overall score to the results of `evaluate`."""
        return Scores(dict(scores), mean(self.task(name).headline(values) for name, values in scores.items()))

    def checked(self, task: str, inputs: Iterable[Input], *, labelled: bool) -> Iterator[Example]:
        """Yield the inputs as examples, and stop with an error that names the first one that does not suit the task."""
        return check_examples(task, self.task(task), inputs, labelled=labelled)

    def save_pretrained(self, folder: str | Path) -> None:
        """Write the model to a folder. If saving is cut short, a model that was there before still loads."""
        with replacing_files(Path(folder).expanduser()) as staging:
            self.write_files(staging)

    def write_files(self, folder: Path) -> None:
        self.encoder.write_files(folder)
        saving.write_tasks(folder, self.tasks, self.encoder.tokenizer.max_length, self.heads)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> Self:
        """Load a saved model from a folder or the hub. Import your own heads and tasks first."""
        folder = checkpoint.find_checkpoint(name, revision, saving.TASKS_FILE, saving.HEADS_FILE)
        tasks, max_length = saving.read_tasks(folder)
        model = cls(
            BertEncoder.from_pretrained(folder, device=device, precision=precision, max_length=max_length), tasks
        )
        saving.read_heads(folder, model.heads)
        return model

    def _apply_head(self, name: str, vectors: Tensor) -> Tensor:
        recipe, head = self.tasks[name].head, self.head(name)
        if recipe.pooling == "pooler":
            vectors = self.encoder.apply_pooler(vectors)
        if recipe.siamese:
            vectors = vectors.unflatten(0, (-1, 2))
        if head.training:
            for module in head.modules():
                # One row has no statistics of its own, so it is normalised by the running ones.
                if isinstance(module, nn.BatchNorm1d):
                    module.train(len(vectors) > 1)
        return head(vectors)


def check_examples(name: str, task: Task, inputs: Iterable[Input], *, labelled: bool) -> Iterator[Example]:
    for index, example in enumerate(as_examples(inputs)):
        try:
            task.check(example, labelled=labelled)
        except InputError as error:
            place = example.origin or f"example {index}" + ("" if example.id is None else f" (id {example.id})")
            raise InputError(f"Task {name!r}, {place}: {error}") from None
        yield example
