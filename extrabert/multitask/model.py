"""The model that users train, ask and save."""

import inspect
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from statistics import mean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from extrabert import processes
from extrabert.atomic import committed
from extrabert.data import Example
from extrabert.data.example import Input, in_chunks
from extrabert.errors import listing, quoted, require, require_choice
from extrabert.heads.dense import load_stored
from extrabert.model import BertEncoder, Tokens, checkpoint, hardware
from extrabert.model.packing import passes_by_length, without_repeats
from extrabert.multitask import exporting, fine_tuned, publishing, recipes, saving
from extrabert.multitask.examples import Data, check_examples, dev_of, prepared
from extrabert.multitask.scores import Scores
from extrabert.tasks import TASKS, Encoded, Task

Finish = Callable[[Task, Tensor, Sequence[Encoded]], Sequence[Any]]

# Fewer rows have no useful statistics of their own: two always normalise to -1 and 1.
LEAST_ROWS_FOR_BATCH_NORM = 4


class MultiTaskModel(nn.Module):
    """One encoder, and a head for each named task. `seed` fixes the heads' first weights.

    Attributes:
        tasks: The tasks by name, with the values that training fitted.
        scores: The dev scores that the last training ended on. They are saved with the model.
        columns: For a task that `train` read from a table, its columns' names. The command line looks for them again.
        held_out: Checksums of the examples that `train` held out, so that further training keeps them out.
        untrained: The tasks whose heads are still fresh.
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
        self.held_out: dict[str, list[int]] = {}
        self.untrained: set[str] = set()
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
        self.untrained.add(name)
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
        fresh = {name: items for name, items in batch.items() if any(item.vectors is None for item in items)}
        flat = [tokens for items in fresh.values() for item in items for tokens in item.sequences]
        # In training, equal texts must get dropout masks of their own.
        rows = self.encoder.read(flat) if self.training or len(fresh) < 2 else self._read_distinct(flat)
        vectors = dict(zip(fresh, rows.split([sum(i.spans for i in items) for items in fresh.values()]), strict=True))
        for name in batch.keys() - fresh.keys():
            vectors[name] = hardware.to_device(np.concatenate([item.vectors for item in batch[name]]), rows.device)
        return {name: self.apply_head(name, vectors[name]) for name in batch}

    def apply_head(self, name: str, vectors: Tensor) -> Tensor:
        recipe, head = self.tasks[name].head, self.head(name)
        if recipe.pooling == "pooler":
            vectors = self.encoder.apply_pooler(vectors)
        if recipe.siamese:
            vectors = vectors.unflatten(0, (-1, 2))
        if head.training:
            for module in head.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.train(len(vectors) >= LEAST_ROWS_FOR_BATCH_NORM)
        return head(vectors)

    @torch.no_grad()
    def with_vectors(self, items: Sequence[Encoded]) -> list[Encoded]:
        """Run the encoder now, once for each distinct sequence, so that `forward` needs only the heads."""
        rows = self._read_distinct([tokens for item in items for tokens in item.sequences]).numpy(force=True)
        ends = accumulate(item.spans for item in items)
        return [replace(item, vectors=rows[end - item.spans : end]) for item, end in zip(items, ends, strict=True)]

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
        return self._predict(chosen, check_examples(chosen, inputs, "predict"), **options)

    def predict_encoded(
        self, encoded: Mapping[str, Sequence[Encoded]], *, confidence: bool = False, **options: Any
    ) -> dict[str, list[Any]]:
        """Answer examples that each of some tasks has encoded."""
        for option in options:
            taken = any(_takes(self.tasks[name], option) for name in encoded)
            require(taken, f"{listing(encoded)} takes no option {option!r}. Leave it out.")

        def finish(task: Task, outputs: Tensor, items: Sequence[Encoded]) -> Sequence[Any]:
            own = {option: value for option, value in options.items() if _takes(task, option)}
            return (task.answer if confidence else task.decode)(outputs, items, **own)

        return self.map_outputs(encoded, finish)

    @torch.no_grad()
    def map_outputs(self, encoded: Mapping[str, Sequence[Encoded]], finish: Finish) -> dict[str, list[Any]]:
        """Run the examples in passes, and let `finish` make a result for each from its pass's outputs."""
        if self.training or self.encoder.training or any(head.training for head in self.heads):
            self.eval()
        # A siamese head's texts often come again in other pairs, as a query does with each of its candidates.
        apart = [name for name, items in encoded.items() if self.tasks[name].head.siamese and len(items) > 1]
        if apart := [name for name in apart if encoded[name][0].vectors is None]:
            ready = iter(self.with_vectors([item for name in apart for item in encoded[name]]))
            encoded = {**encoded, **{name: list(islice(ready, len(encoded[name]))) for name in apart}}
        lengths = [max(item.length for item in items) for items in zip(*encoded.values(), strict=True)]
        results: dict[str, list[Any]] = {name: [None] * len(lengths) for name in encoded}
        for members in passes_by_length(lengths, self.encoder.tokens_per_prediction_pass):
            batch = {name: [items[index] for index in members] for name, items in encoded.items()}
            for name, outputs in self(batch).items():
                for index, result in zip(members, finish(self.tasks[name], outputs, batch[name]), strict=True):
                    results[name][index] = result
        return results

    def evaluate(self, task: str, examples: Data) -> dict[str, float]:
        """Score labelled examples, or the dev split of a data set."""
        labelled = prepared(task, self.task(task), dev_of(examples), "score", self.encoder.tokenizer)
        require(labelled, f"There are no examples to score {task!r} on. Give at least one labelled example.")
        answers = self._predict({task: self.tasks[task]}, labelled)[task]
        return self.tasks[task].score(answers, [example.label for example in labelled])

    def evaluate_all(self, data: Mapping[str, Data]) -> Scores:
        """Score several tasks, and give the paper's overall score with them."""
        require(data, "Give the examples of at least one task, as in {'sentiment': sst.dev}.")
        return self.summarise({name: self.evaluate(name, examples) for name, examples in data.items()})

    def summarise(self, scores: Mapping[str, dict[str, float]]) -> Scores:
        """Add the overall score to the results of `evaluate`."""
        for name, values in scores.items():
            require(
                isinstance(values, Mapping), f"Task {name!r}: score must return a dict such as {{'accuracy': 0.5}}."
            )
        plain = {name: {metric: float(value) for metric, value in values.items()} for name, values in scores.items()}
        return Scores(plain, mean(float(self.task(name).headline(values)) for name, values in plain.items()))

    def save_pretrained(self, folder: str | Path) -> None:
        """Write the model to a folder. If saving is cut short, a model that was there before still loads."""
        checkpoint.save_folder(folder, self.write_files)

    def export_onnx(self, folder: str | Path, tasks: Sequence[str] | None = None, *, overwrite: bool = False) -> float:
        """Write one fp32 graph with the heads of all `tasks`, its tokenizer and its label names.

        Returns the largest difference from the model's own outputs, on texts of several lengths.
        """
        require(tasks is None or (tasks and not isinstance(tasks, str)), "tasks must be a list of task names.")
        taken = committed(Path(folder).expanduser(), exporting.GRAPH_FILE).exists()
        require(overwrite or not taken, f"{folder} already holds a graph. Choose another folder, or overwrite=True.")
        return exporting.export(self.eval(), folder, list(dict.fromkeys(tasks or self.tasks)))

    def push_to_hub(self, name: str, *, private: bool = True, token: str | None = None) -> str | None:
        """Upload the model and its card, and nothing else. The first process does so, and returns the address."""
        if not processes.is_first():
            return None
        return publishing.push(name, partial(self.write_files, public=True), self.model_card, private, token)

    def model_card(self, name: str) -> str:
        """The Markdown that `push_to_hub` uploads for the repository `name`."""
        return publishing.model_card(name, self.tasks, self.scores)

    def write_files(self, folder: Path, *, public: bool = False) -> None:
        self.encoder.write_files(folder)
        history = {} if public else self.held_out, sorted(self.untrained)
        description = saving.Description(
            self.tasks, self.encoder.tokenizer.max_length, self.scores, self.columns, *history
        )
        saving.write(folder, description, self.heads, set() if public else self.encoder.held_out)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        task: str | None = None,
    ) -> Self:
        """Load a saved model from a folder or the hub. Import your own heads and tasks first.

        A checkpoint that `transformers` fine-tuned for classification, tagging or questions loads as a model of one
        task. That is named `task`, or else after its kind.
        """
        folder = checkpoint.find_checkpoint(name, revision, saving.TASKS_FILE, saving.HEADS_FILE)
        if not committed(folder, saving.TASKS_FILE).exists() and (path := folder / checkpoint.CONFIG_FILE).exists():
            settings = checkpoint.read_json(path)
            if job := fine_tuned.job_of(settings):
                encoder = BertEncoder.from_pretrained(folder, device=device, precision=precision)
                its_task, weights = fine_tuned.task_and_weights(job, settings, encoder)
                model = cls(encoder, {task or TASKS.name_of(its_task): its_task})
                load_stored(model.heads[0], weights)
                model.untrained.clear()
                return model
        saved = saving.read_description(folder)
        require(task is None, "This model's tasks have names of their own. Leave task= out.")
        encoder = BertEncoder.from_pretrained(folder, device=device, precision=precision, max_length=saved.max_length)
        model = cls(encoder, saved.tasks)
        model.scores, model.columns = saved.scores, saved.columns
        model.held_out, model.untrained = saved.held_out, set(saved.untrained)
        saving.read_heads(folder, model.heads)
        return model

    def _predict(self, tasks: Mapping[str, Task], examples: Iterable[Example], **options: Any) -> dict[str, list[Any]]:
        answers: dict[str, list[Any]] = {name: [] for name in tasks}
        for chunk in in_chunks(examples):
            encoded = {name: task.encode(chunk, self.encoder.tokenizer, labelled=False) for name, task in tasks.items()}
            for name, part in self.predict_encoded(encoded, **options).items():
                answers[name] += part
        return answers

    def _read_distinct(self, sequences: Sequence[Tokens]) -> Tensor:
        distinct, places = without_repeats(sequences)
        return self.encoder.read(distinct)[hardware.to_device(np.array(places, int), self.encoder.device)]


def _takes(task: Task, option: str) -> bool:
    parameters = inspect.signature(task.decode).parameters.values()
    return any(each.name == option or each.kind is each.VAR_KEYWORD for each in parameters)
