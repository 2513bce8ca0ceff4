"""The model that users train, predict with and save."""

import copy
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, Self, cast, overload

import numpy as np
import torch
from torch import Tensor, nn

from extrabert import distributed
from extrabert.data.learnt_rows import LearntRows
from extrabert.data.reading import ColumnNames
from extrabert.errors import quote_list, quoted, require, require_choice, require_count
from extrabert.heads import Boundaries
from extrabert.heads.modules import load_stored
from extrabert.inference import recipes
from extrabert.inference.predictor import MAX_OUTPUTS_AT_ONCE, Finish, Predictor
from extrabert.inference.provenance import Provenance
from extrabert.inference.scores import Scores
from extrabert.model import BertEncoder, hardware
from extrabert.model.checkpoints.files import CONFIG_FILE, EXTRAS_FILE, TASKS_FILE, open_checkpoint
from extrabert.model.modes import set_mode
from extrabert.multitask import branches, fine_tuned, new_labels, publishing, saving
from extrabert.multitask.task_table import TaskTable
from extrabert.serving.export import cache, onnx_export, sentence_export, transformers_export
from extrabert.serving.runtime import ExportedModel, engines
from extrabert.serving.runtime.manifest import is_only_an_export
from extrabert.storage.folders import save_folder, write_digests
from extrabert.tasks import TASKS, Encoded, Task
from extrabert.tasks.rows import Row, by_task, length_of
from extrabert.tasks.task import holding_vectors, joined_vectors
from extrabert.tokenization.batching import batch_by_tokens

# Fewer rows have no useful statistics of their own: two always normalise to -1 and 1.
MIN_ROWS_FOR_BATCH_NORM = 4


class MultiTaskModel(nn.Module, Predictor):
    """One encoder, and a head for each named task. `seed` fixes the heads' first weights.

    Attributes:
        tasks: The tasks by name, with the values that training fitted. Assign to a name to change its settings.
        scores: The dev scores that the last training ended on. They are saved with the model.
        provenance: How each task's files are read. `columns` gives just their columns' names.
        untrained: The tasks whose heads are still fresh.
        report: The `Report` of the last training in this process. It quotes dev texts, so it is not saved.

    >>> model = eb.MultiTaskModel(encoder, {"team": eb.Classification(["sales", "help"]), "stars": eb.Regression(1, 5)})
    >>> model.tasks["stars"].describe()
    'regression from 1 to 5'
    """

    encoder: BertEncoder

    def __init__(self, encoder: BertEncoder, tasks: Mapping[str, Task], *, seed: int = 0) -> None:
        super().__init__()
        require(isinstance(encoder, BertEncoder), "encoder must come from eb.BertEncoder.from_pretrained(name).")
        require(isinstance(tasks, Mapping) and tasks, "Give at least one task, as in {'stars': eb.Regression(1, 5)}.")
        self.encoder = encoder
        self._tasks: dict[str, Task] = {}
        self.scores: Scores | None = None
        self.provenance: dict[str, Provenance] = {}
        self.untrained: set[str] = set()
        self.report: Any = None
        # A list, because a ModuleDict would refuse task names such as "train" or "a.b".
        self.heads, self.branches = nn.ModuleList(), nn.ModuleList()
        for name, task in tasks.items():
            self.add_task(name, task, seed=seed)

    @property
    def tasks(self) -> TaskTable:
        return TaskTable(self._tasks, self._change_task, self.remove_task)

    @tasks.setter
    def tasks(self, tasks: Mapping[str, Task]) -> None:
        require(set(tasks) == set(self._tasks), "To change which tasks a model has, use add_task and remove_task.")
        self.tasks.update(tasks)

    @property
    def columns(self) -> Mapping[str, ColumnNames]:
        columns = {name: each.reading.columns for name, each in self.provenance.items()}
        return MappingProxyType({name: each for name, each in columns.items() if each})

    @columns.setter
    def columns(self, columns: Mapping[str, ColumnNames]) -> None:
        for name, each in self.provenance.items():
            self.provenance[name] = replace(each, reading=replace(each.reading, columns=columns.get(name, {})))

    def add_task(self, name: str, task: Task, *, seed: int = 0) -> None:
        """Give the model one more task, with a fresh head."""
        require(isinstance(name, str) and name not in self.tasks, f"A task needs a name of its own, not {name!r}.")
        self._set_task(name, task, seed)

    def replace_task(self, name: str, task: Task, *, seed: int = 0) -> None:
        """Put another task, with a fresh head, in this one's place. The other tasks answer as before."""
        self.task(name)
        self._set_task(name, task, seed)
        self._forget_scores(name)

    def remove_task(self, name: str) -> None:
        """Drop a task with its head, its own layers and its scores. The other tasks answer as before."""
        self.task(name)
        require(len(self._tasks) > 1, f"{name!r} is the model's only task. Add another first, or keep its encoder.")
        position = list(self._tasks).index(name)
        del self.heads[position], self.branches[position], self._tasks[name], self.provenance[name]
        self.untrained.discard(name)
        self._forget_scores(name)

    def rename_task(self, name: str, new_name: str) -> None:
        """It keeps its place, its weights, its scores and the columns that it reads."""
        self.task(name)
        require(
            isinstance(new_name, str) and new_name not in self.tasks,
            f"A task needs a name of its own, not {new_name!r}.",
        )

        def renamed(by_task: Mapping[str, Any]) -> dict[str, Any]:
            return {new_name if key == name else key: value for key, value in by_task.items()}

        self._tasks, self.provenance = renamed(self._tasks), renamed(self.provenance)
        self.untrained = set(renamed(dict.fromkeys(self.untrained)))
        self.scores = self.scores and replace(self.scores, tasks=renamed(self.scores.tasks))

    def add_labels(self, name: str, labels: Sequence[Any]) -> None:
        """Give a task more labels, and keep what its head knows. They are never chosen until it trains on them."""
        self._tasks[name] = new_labels.with_labels(self.task(name), self.head(name), labels)

    @property
    def own_layers(self) -> dict[str, int]:
        """How many of the top layers each task has a copy of for itself."""
        return dict(zip(self._tasks, (len(self.branch(name)) for name in self._tasks), strict=True))

    def give_own_layers(self, name: str, count: int) -> None:
        """Let a task train its own copy of the top `count` layers. The layers below still run once for all tasks."""
        has, layers = len(self.branch(name)), len(self.encoder.layers)
        require_count("own_layers", count, least=0)
        if count:
            self.encoder.require_native("own_layers")
        require(count <= layers, f"The encoder has {layers} layers, so {name!r} cannot own {count}. Give it fewer.")
        require(count >= has, f"{name!r} has trained {has} layers of its own. For fewer, start anew with replace_task.")
        require(not (count and self.task(name).stored_head), f"{name!r} pre-trains the encoder, so it owns no layers.")
        self.branch(name).grow(self.encoder, count)

    def head(self, name: str) -> nn.Module:
        """The layers that belong to a task."""
        self.task(name)
        return self.heads[list(self._tasks).index(name)]

    def branch(self, name: str) -> branches.Branch:
        self.task(name)
        return cast(branches.Branch, self.branches[list(self._tasks).index(name)])

    def encoder_of(self, name: str) -> BertEncoder:
        """The encoder as a task sees it: with its own top layers, if it has any."""
        return self.branch(name).on(self.encoder)

    def modules_of(self, tasks: Iterable[str]) -> list[nn.Module]:
        """All that these tasks do not share."""
        return [module for name in tasks for module in (self.head(name), self.branch(name))]

    def forward(self, rows: Sequence[Row]) -> dict[str, Tensor]:
        """Run the rows through one encoder pass. Returns each task's outputs, in the order of its rows."""
        items = by_task(rows)
        return {
            name: self.apply_head(name, vectors, items[name]) for name, vectors in self._vectors(rows, items).items()
        }

    def apply_head(self, name: str, vectors: Tensor, items: Sequence[Encoded] = ()) -> Tensor:
        task, head = self._tasks[name], self.head(name)
        # Tracing gives no items, and must not reach `len(vectors)`, which would fix the graph's batch size.
        recipe, has_windows = task.head, task.reads == "text" and task.max_windows and 0 < len(items) < len(vectors)
        if recipe.pooling == "pooler":
            vectors = self.encoder.apply_pooler(vectors)
        if recipe.siamese:
            vectors = vectors.unflatten(0, (-1, 2))
        elif has_windows and not recipe.sees_boundaries:
            vectors = self._boundaries(items, 1).mean(vectors)
        for module in head.modules() if head.training else ():
            if isinstance(module, nn.BatchNorm1d):
                module.train(len(vectors) >= MIN_ROWS_FOR_BATCH_NORM)
        if not recipe.sees_boundaries:
            return head(vectors)
        return head(vectors, self._boundaries(items, 1 + recipe.siamese))

    @torch.no_grad()
    def with_vectors(self, rows: Sequence[Row]) -> list[Row]:
        """Run the encoder now, once for each distinct sequence, so that `forward` needs only the heads."""
        items = by_task(rows)
        vectors = self._vectors(rows, items, distinct=True)
        ready = {name: iter(holding_vectors(own, vectors[name].numpy(force=True))) for name, own in items.items()}
        return [{name: next(ready[name]) for name in row} for row in rows]

    @torch.no_grad()
    def map_outputs(self, rows: Sequence[Row], finish: Finish) -> list[dict[str, Any]]:
        items = by_task(rows)
        set_mode([self.encoder, *self.modules_of(items)], training=False)
        self.training = False
        # Such texts often come again in other pairs, as a query does with each of its candidates.
        apart = [name for name, own in items.items() if self.tasks[name].encodes_texts_apart and len(own) > 1]
        apart = [name for name in apart if any(len(item.sequences) > 1 for item in items[name])]
        if apart := [name for name in apart if items[name][0].vectors is None]:
            ready = self.with_vectors([{name: row[name] for name in apart if name in row} for row in rows])
            rows = [{**row, **own} for row, own in zip(rows, ready, strict=True)]
        budget = self.encoder.tokens_per_prediction_pass
        sizes = list(map(self.output_size, rows))
        costs = [max(length_of(row), sizes[at] * budget // MAX_OUTPUTS_AT_ONCE) for at, row in enumerate(rows)]
        batches = list(batch_by_tokens(costs, budget))
        results: list[dict[str, Any]] = [{} for _ in rows]
        # Reading outputs waits for the device. So several batches start first, and each is built while the last runs.
        for group in batch_by_tokens([sum(sizes[at] for at in batch) for batch in batches], MAX_OUTPUTS_AT_ONCE):
            started = [(batches[index], self._start([rows[at] for at in batches[index]])) for index in group]
            for batch, computed in started:
                for name, (vectors, outputs, own) in computed.items():
                    task = self._tasks[name]
                    own = holding_vectors(own, vectors.numpy(force=True)) if task.needs_vectors else own
                    members = [at for at in batch if name in rows[at]]
                    for at, result in zip(members, finish(task, outputs, own), strict=True):
                        results[at][name] = result
        return results

    def save_pretrained(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to a folder. If saving is interrupted, a model that was there before still loads.

        It replaces what extrabert saved there. `overwrite` lets it replace anyone's files.
        """

        def write(staging: Path) -> None:
            self._snapshot().write_files(staging)
            self.write_card(staging, Path(folder).expanduser())
            write_digests(staging)

        save_folder(
            folder, write, own_if=[TASKS_FILE, EXTRAS_FILE], optional=sentence_export.FILES, overwrite=overwrite
        )

    def export_transformers(self, folder: str | Path, task: str | None = None, *, overwrite: bool = False) -> None:
        """Write one task as a checkpoint that `transformers.pipeline` opens, and that gives the same outputs.

        A retrieval task becomes a checkpoint for `sentence-transformers`.
        """
        require(task is not None or len(self.tasks) == 1, f"Name one of the tasks {quote_list(self.tasks)} with task=.")
        name = next(iter(self._tasks)) if task is None else task
        its_task, learnt_rows = self.task(name), self.encoder.learnt_rows.merged(self.provenance[name].learnt_rows)
        export = sentence_export.export if sentence_export.fits(its_task) else transformers_export.export
        export(self.encoder_of(name), name, its_task, self.head(name), learnt_rows, folder, overwrite)

    def export_onnx(
        self, folder: str | Path, tasks: Sequence[str] | None = None, *, int8: bool = False, overwrite: bool = False
    ) -> float:
        """Write a folder for `ExportedModel`, with the heads of all `tasks`. `int8` makes it a quarter of the size.

        Returns the largest relative difference from the model's own outputs, on texts of several lengths.
        """
        require(tasks is None or (tasks and not isinstance(tasks, str)), "tasks must be a list of task names.")
        self.encoder.require_native("export_onnx")
        set_mode([self.encoder, *self.modules_of(self.tasks)], training=False)
        model = self
        if (self.encoder.precision, self.encoder.device) != ("fp32", hardware.CPU):
            model = copy.deepcopy(self).to(hardware.CPU)
            model.encoder.use_precision("fp32")
        names = list(dict.fromkeys(tasks or self.tasks))
        return onnx_export.export(model, folder, names, "int8" if int8 else "fp32", overwrite)

    def push_to_hub(self, name: str, *, private: bool = True, token: str | None = None) -> str | None:
        """Upload the model and its card, and nothing else. The first process does so, and returns the address."""
        if not distributed.is_main():
            return None
        return publishing.push(name, self.write_files, self.model_card, private, token)

    def model_card(self, name: str) -> str:
        """The Markdown that `push_to_hub` uploads for the repository `name`."""
        return publishing.model_card(name, self.encoder, self.tasks, self.scores)

    def write_files(self, folder: Path) -> None:
        self.encoder.write_files(folder)
        saving.write(folder, self._tasks, self.scores, self.provenance, self.untrained)
        saving.write_weights(folder, self.heads, self.branches)
        # That library would run the shared layers, so a task with layers of its own needs an export.
        for name in [name for name in self._tasks if sentence_export.fits(self.task(name)) and not self.branch(name)][
            :1
        ]:
            sentence_export.write_modules(folder, self.encoder, self.task(name), self.head(name))

    def write_card(self, staging: Path, folder: Path) -> None:
        saving.write_card(staging, folder, self.model_card(folder.resolve().name))

    def become(self, other: "MultiTaskModel") -> None:
        """Take all of another model's state in one step. A prediction that is under way ends with the old state."""
        self.__dict__ = other.__dict__

    @overload
    @classmethod
    def from_pretrained(cls, name: str | Path, *, backend: Literal["torch"] = "torch", **options: Any) -> Self: ...
    @overload
    @classmethod
    def from_pretrained(
        cls, name: str | Path, *, backend: Literal["onnx", "openvino"], **options: Any
    ) -> ExportedModel: ...

    @classmethod  # type: ignore[misc]
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | torch.device = "auto",
        precision: str = "auto",
        task: str | None = None,
        backend: str = "torch",
    ) -> Self | ExportedModel:
        """Load a saved model from a folder or the hub. Import your own heads and tasks first.

        A checkpoint that `transformers` fine-tuned for classification, tagging or questions loads as a model of one
        task. That is named `task`, or else after its kind.

        With the `backend` "onnx" or "openvino", the result is an `ExportedModel`. Its graphs are built once and cached.
        """
        require_choice("backend", backend, ["torch", *engines.BACKENDS])
        if backend != "torch":
            engines.require_supported(backend, precision, device)
            if is_only_an_export(name):
                return ExportedModel.from_pretrained(name, backend=backend, precision=precision)
            model = cls.from_pretrained(name, revision=revision, device="cpu", precision="fp32", task=task)
            model.encoder.require_native(f"backend={backend!r}")
            return cache.on_engine(model, list(model.tasks), backend, precision)
        require(not is_only_an_export(name), f"{name} is an export, which torch cannot run. Give backend='onnx'.")
        chosen_device = hardware.choose_device(device, precision)
        files = open_checkpoint(name, revision, saving.HEADS_FILE)
        settings = files.settings(CONFIG_FILE)
        if not files.has(TASKS_FILE) and (kind := fine_tuned.head_kind_of(settings)):
            encoder = BertEncoder.from_files(name, files, chosen_device, precision)
            its_task, weights = fine_tuned.task_and_weights(kind, settings, encoder)
            model = cls(encoder, {task or TASKS.name_of(its_task): its_task})
            load_stored(model.heads[0], weights)
            if not files.has(EXTRAS_FILE):
                encoder.learnt_rows = LearntRows(unrecorded_tasks=frozenset(model.tasks))
            model.untrained.clear()
            return model
        tasks, scores, provenance, untrained = saving.read_tasks(files)
        require(task is None, "This model's tasks have names of their own. Leave task= out.")
        model = cls(BertEncoder.from_files(name, files, chosen_device, precision), tasks)
        model.scores, model.provenance, model.untrained = scores, provenance, untrained
        saving.read_weights(files, model.encoder, model.heads, model.branches)
        return model

    def _set_task(self, name: str, task: Task, seed: int) -> None:
        require(isinstance(task, Task), f"{name!r} must be a task such as eb.Regression(0, 5), not {quoted(task)}.")
        task = task.for_encoder(self.encoder)
        recipes.to_json(task)  # What could not be saved should fail now, and not after training.
        if task.head.pooling == "pooler":
            self.encoder.require_pooler()
        with hardware.seeded(hardware.CPU, seed, zlib.crc32(name.encode())):
            head = task.build(self.encoder).to(self.encoder.device)
        if name in self._tasks:
            position = list(self._tasks).index(name)
            self.heads[position], self.branches[position] = head, branches.Branch()
        else:
            self.heads.append(head)
            self.branches.append(branches.Branch())
        self._tasks[name], self.provenance[name] = task, Provenance()
        self.untrained.add(name)
        self.eval()

    def _forget_scores(self, name: str) -> None:
        others = {task: values for task, values in self.scores.tasks.items() if task != name} if self.scores else {}
        self.scores = self.summarise(others) if others else None

    def _change_task(self, name: str, task: Task) -> None:
        require(name in self._tasks, f"The model has no task {name!r}. To give it one with a fresh head, use add_task.")
        require(isinstance(task, Task), f"{name!r} must be a task such as eb.Regression(0, 5), not {quoted(task)}.")
        task = task.for_encoder(self.encoder)
        require(
            all(getattr(task, a, None) == getattr(self._tasks[name], a, None) for a in ("head", "outputs", "reads")),
            f"That task does not fit the head that {name!r} has. For a fresh head, use replace_task, or add_task.",
        )
        self._tasks[name] = task

    def _vocabulary_size(self) -> int:
        return self.encoder.config.vocab_size

    def _snapshot(self) -> Self:
        """A shallow view that a later `become` does not change."""
        view = object.__new__(type(self))
        view.become(self)
        return view

    def _boundaries(self, items: Sequence[Encoded], spans_in_a_row: int) -> Boundaries:
        example_of_row = np.arange(len(items)).repeat([item.spans // spans_in_a_row for item in items])
        return Boundaries(hardware.to_device(example_of_row, self.encoder.device), len(items))

    def _start(self, rows: Sequence[Row]) -> dict[str, tuple[Tensor, Tensor, list[Encoded]]]:
        """Each task's vectors, outputs and examples."""
        items = by_task(rows)
        vectors = self._vectors(rows, items)
        return {name: (vectors[name], self.apply_head(name, vectors[name], own), own) for name, own in items.items()}

    def _vectors(
        self, rows: Sequence[Row], items: Mapping[str, Sequence[Encoded]], *, distinct: bool = False
    ) -> dict[str, Tensor]:
        uncached = [name for name in items if any(item.vectors is None for item in items[name])]
        sequences = {name: [tokens for item in items[name] for tokens in item.sequences] for name in uncached}
        owners = None
        if distinct or any(len(row) > 1 for row in rows):
            # In training, only a row's own tasks share a sequence: equal texts in two rows need their own dropout.
            apart = self.encoder.training and not distinct
            owners = {
                n: [at * apart for at, row in enumerate(rows) if n in row for _ in row[n].sequences] for n in uncached
            }
        vectors = branches.read(self.encoder, {name: self.branch(name) for name in uncached}, sequences, owners)
        for name in items.keys() - vectors.keys():
            vectors[name] = hardware.to_device(joined_vectors(items[name]), self.encoder.device)
        return {name: vectors[name] for name in items}
