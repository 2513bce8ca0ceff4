"""The model that users train, ask and save."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, Self

import torch
from torch import Tensor, nn

from extrabert import processes
from extrabert.data import Example, Splits
from extrabert.data.example import Input, as_examples, in_chunks
from extrabert.errors import InputError, quoted, require, require_choice
from extrabert.model import BertEncoder, checkpoint, hardware
from extrabert.model.packing import passes_by_length, without_repeats
from extrabert.multitask import publishing, recipes, saving
from extrabert.multitask.scores import Scores
from extrabert.tasks import Encoded, Task
from extrabert.tasks.task import Use

Data = Splits | Sequence[Example]

# Fewer rows have no useful statistics of their own: two always normalise to -1 and 1.
_LEAST_ROWS_FOR_BATCH_NORM = 4


class MultiTaskModel(nn.Module):
    """One encoder, and a head for each named task. `seed` fixes the heads' first weights.

    Attributes:
        tasks: The tasks by name, with the values that training fitted.
        scores: The dev scores that the last training ended on. They are saved with the model.
        columns: For a task that `train` read from a table, its columns' names. The command line looks for them again.
        report: The `Report` of the last training in this process. It quotes dev texts, so it is not saved.

    >>> model = MultiTaskModel(encoder, {"team": Classification(["billing", "shipping"]), "stars": Regression(1, 5)})
    >>> model.predict("team", ["Where is my parcel?"])
    """

    def __init__(self, encoder: BertEncoder, tasks: Mapping[str, Task], *, seed: int = 0) -> None:
        super().__init__()
        require(isinstance(encoder, BertEncoder), "encoder must come from eb.BertEncoder.from_pretrained(name).")
        require(isinstance(tasks, Mapping) and tasks, "Give at least one task, as in {'stars': eb.Regression(1, 5)}.")
        self.encoder = encoder
        self.tasks: dict[str, Task] = {}
        self.scores: Scores | None = None
        self.columns: dict[str, dict[str, str]] = {}
        self.report: Any = None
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
        flat = [tokens for part in sequences.values() for tokens in part]
        if self.training or len(batch) == 1:
            vectors = self.encoder(self.encoder.pack(flat))
        else:
            distinct, places = without_repeats(flat)
            vectors = self.encoder(self.encoder.pack(distinct))[hardware.to_device(places, self.encoder.device)]
        sizes = [sum(len(tokens.spans) for tokens in part) for part in sequences.values()]
        return {name: self._apply_head(name, rows) for name, rows in zip(batch, vectors.split(sizes), strict=True)}

    def predict(self, task: str, inputs: Iterable[Input], **options: Any) -> list[Any]:
        """Answer each text, pair or example, in order.

        With `confidence=True` each answer comes in a tuple with its probability, or with None for a regression.
        A classifier's `probabilities=True` gives a dict of every label's probability instead of the likeliest label.
        """
        return self.predict_all(inputs, [task], **options)[task]

    def predict_all(
        self, inputs: Iterable[Input], tasks: Sequence[str] | None = None, **options: Any
    ) -> dict[str, list[Any]]:
        """Each task's answers from one encoder pass. The default `tasks` are all that take single texts."""
        if tasks is None:
            tasks = [name for name, task in self.tasks.items() if not task.takes_pairs]
            require(tasks, "Every task of this model takes pairs. Name the ones that you want with tasks=.")
        require(tasks and not isinstance(tasks, str), "tasks must be a list of task names.")
        chosen = {name: self.task(name) for name in tasks}
        answers: dict[str, list[Any]] = {name: [] for name in chosen}
        for examples in in_chunks(check_examples(chosen, inputs, "predict")):
            encoded = {n: task.encode(examples, self.encoder.tokenizer, labelled=False) for n, task in chosen.items()}
            for name, part in self.predict_encoded(encoded, **options).items():
                answers[name] += part
        return answers

    @torch.no_grad()
    def predict_encoded(
        self, encoded: Mapping[str, Sequence[Encoded]], *, confidence: bool = False, **options: Any
    ) -> dict[str, list[Any]]:
        """Answer examples that each of some tasks has encoded."""
        self.eval()
        lengths = [max(item.length for item in items) for items in zip(*encoded.values(), strict=True)]
        answers: dict[str, list[Any]] = {name: [None] * len(lengths) for name in encoded}
        for members in passes_by_length(lengths, hardware.tokens_per_prediction_pass(self.encoder.device)):
            batch = {name: [items[index] for index in members] for name, items in encoded.items()}
            for name, outputs in self(batch).items():
                decoded = self.tasks[name].decode(outputs, batch[name], **options)
                if confidence:
                    decoded = list(zip(decoded, self.tasks[name].confidence(outputs, batch[name]), strict=True))
                for index, answer in zip(members, decoded, strict=True):
                    answers[name][index] = answer
        return answers

    def evaluate(self, task: str, examples: Data) -> dict[str, float]:
        """Score labelled examples, or the dev split of a data set."""
        labelled = list(check_examples({task: self.task(task)}, dev_of(examples), "score"))
        require(labelled, f"There are no examples to score {task!r} on. Give at least one labelled example.")
        return self.tasks[task].score(self.predict(task, labelled), [example.label for example in labelled])

    def evaluate_all(self, data: Mapping[str, Data]) -> Scores:
        """Score several tasks, and give the paper's overall score with them."""
        require(data, "Give the examples of at least one task, as in {'sentiment': sst.dev}.")
        return self.summarise({name: self.evaluate(name, examples) for name, examples in data.items()})

    def summarise(self, scores: Mapping[str, dict[str, float]]) -> Scores:
        """Add the overall score to the results of `evaluate`."""
        plain = {name: {metric: float(value) for metric, value in values.items()} for name, values in scores.items()}
        return Scores(plain, mean(float(self.task(name).headline(values)) for name, values in plain.items()))

    def save_pretrained(self, folder: str | Path) -> None:
        """Write the model to a folder. If saving is cut short, a model that was there before still loads."""
        checkpoint.save_folder(folder, self.write_files)

    def push_to_hub(self, name: str, *, private: bool = True, token: str | None = None) -> str | None:
        """Upload the model and its card, and nothing else. The first process does so, and returns the address."""
        if not processes.is_first():
            return None
        return publishing.push(name, self.write_files, self.model_card, private, token)

    def model_card(self, name: str) -> str:
        """The Markdown that `push_to_hub` uploads for the repository `name`."""
        return publishing.model_card(name, self.tasks, self.scores)

    def write_files(self, folder: Path) -> None:
        self.encoder.write_files(folder)
        saving.write(
            folder,
            saving.Description(self.tasks, self.encoder.tokenizer.max_length, self.scores, self.columns),
            self.heads,
        )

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
        saved = saving.read_description(folder)
        encoder = BertEncoder.from_pretrained(folder, device=device, precision=precision, max_length=saved.max_length)
        model = cls(encoder, saved.tasks)
        model.scores, model.columns = saved.scores, saved.columns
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
                if isinstance(module, nn.BatchNorm1d):
                    module.train(len(vectors) >= _LEAST_ROWS_FOR_BATCH_NORM)
        return head(vectors)


def train_of(data: Data) -> Sequence[Example]:
    return data.train if isinstance(data, Splits) else data


def dev_of(data: Data) -> Sequence[Example]:
    return data.dev if isinstance(data, Splits) else data


def check_examples(tasks: Mapping[str, Task], inputs: Iterable[Input], use: Use) -> Iterator[Example]:
    """Yield the inputs as examples, and stop with an error that names the first one that does not suit a task."""
    for index, example in enumerate(as_examples(inputs)):
        for name, task in tasks.items():
            try:
                task.check(example, use)
            except InputError as error:
                place = example.origin or f"example {index}" + ("" if example.id is None else f" (id {example.id})")
                raise InputError(f"Task {name!r}, {place}: {error}") from None
        yield example
