"""A run's one checkpoint: a JSON record and a file of tensors, replaced together."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from torch import Tensor

from extrabert import distributed
from extrabert.data import Example
from extrabert.data.example import unknown_labels
from extrabert.errors import InputError, require
from extrabert.gradients import Strategy
from extrabert.inference import recipes
from extrabert.model import BertEncoder
from extrabert.multitask import MultiTaskModel
from extrabert.reporting.report import Report
from extrabert.storage.atomic import committed
from extrabert.storage.folders import TensorSnapshot, save_folder, write_tensors
from extrabert.storage.snapshot import digest, write_json
from extrabert.training.sampler import Sampler
from extrabert.training.schedule import Budget
from extrabert.training.settings import Settings
from extrabert.training.task_data import TaskData

FORMAT_VERSION = 1
_RECORD_FILE = "checkpoint.json"
_TENSORS_FILE = "checkpoint.safetensors"
_SHARED_ROWS = "the tasks that share rows"

Identity = dict[str, Any]
Tensors = Mapping[str, Mapping[str, Tensor]]


class AlreadyFinishedError(InputError):
    """The run ended and its model was saved, so its checkpoint's weights were dropped."""


class Checkpoints:
    """The record's `progress` is null while there is nothing to resume: before the first save, and once `retired`.

    Attributes:
        notes: More keys for the record, which `eb.train` sets.
    """

    def __init__(self, folder: str | Path, *, overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self.folder = Path(folder).expanduser()
        self.notes: dict[str, Any] = {}

    def record(self) -> dict[str, Any] | None:
        files = TensorSnapshot(self.folder, [_RECORD_FILE])
        if not files.has(_RECORD_FILE):
            return None
        with files.parsing(_RECORD_FILE) as record:
            version = record["format_version"]
            require(version == FORMAT_VERSION, f"it has format version {version}. Upgrade extrabert to resume it.")
            if progress := record["progress"]:
                Report.from_curves(progress["curves"])
                progress["drawn"] = {name: int(count) for name, count in progress["drawn"].items()}
                progress |= {key: bool(progress[key]) for key in ("evaluation_due", "finished")}
            return record | {"run": {**record["run"]}, "retired": bool(record["retired"])}

    def progress(self, identity: Identity, *, resume: bool) -> dict[str, Any] | None:
        """What the run has done so far, or None if it starts from the beginning."""
        record = self.record()
        if record is None or not (record["progress"] or record["retired"]):
            return None
        if not resume:
            require(
                self.overwrite or record["retired"],
                f"{self.folder} holds a run's checkpoint. Carry on with resume=True, or delete it to start again.",
            )
            return None
        if changed := differences(record["run"], identity):
            raise InputError(
                f"{self.folder} belongs to another run: {changed}. Resume with the same data and settings, "
                "or start again in another folder."
            )
        if record["retired"]:
            raise AlreadyFinishedError(f"The run in {self.folder} has finished. Load its model instead.")
        return record["progress"]

    def draws_tasks_apart(self) -> bool:
        """Whether the stored run shares no rows. One from a release that never did must go on as it began."""
        record = self.record()
        return bool(record and (record["progress"] or record["retired"]) and not record["run"].get(_SHARED_ROWS))

    def tensors(self) -> Tensors:
        stored = (self.record() or {}).get("digest")
        require(
            stored is None or stored == digest(committed(self.folder, _TENSORS_FILE)),
            f"{self.folder / _TENSORS_FILE} is damaged. Restore it, or start the run again.",
        )
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}, "strategy": {}, "best": {}}
        for path, tensor in TensorSnapshot(self.folder, [_TENSORS_FILE]).tensors(_TENSORS_FILE).items():
            group, _, name = path.partition("/")
            # A copy, so that nothing stays mapped to a file that the next save replaces.
            groups[group][name] = tensor.clone()
        return groups

    def save(
        self,
        identity: Identity,
        progress: dict[str, Any] | None = None,
        tensors: Tensors | None = None,
        *,
        retired: bool = False,
    ) -> None:
        def write(folder: Path) -> None:
            flat = {f"{group}/{name}": t for group, part in (tensors or {}).items() for name, t in part.items()}
            write_tensors(folder / _TENSORS_FILE, flat)
            record = {"format_version": FORMAT_VERSION, "run": identity, "progress": progress, "retired": retired}
            write_json(folder / _RECORD_FILE, record | {"digest": digest(folder / _TENSORS_FILE)} | self.notes)

        save_folder(self.folder, write, own_if=[_RECORD_FILE], overwrite=self.overwrite)

    def retire(self) -> None:
        """Drop the weights once the model is safe elsewhere, and record only that the run finished."""
        record = self.record() if distributed.is_main() else None
        self.save(without_dev_data(record["run"]) if record else {}, retired=True)


def state_of(strategy: Strategy) -> Mapping[str, Tensor]:
    state, name = strategy.state_dict(), type(strategy).__name__
    require(
        isinstance(state, Mapping) and all(isinstance(value, Tensor) for value in state.values()),
        f"{name}.state_dict must return a flat dict of tensors. Wrap each number or list in torch.tensor.",
    )
    require(
        not state or type(strategy).load_state_dict is not Strategy.load_state_dict,
        f"{name} saves state that a resumed run would not get back. Give it a load_state_dict.",
    )
    return state


def identify(
    model: MultiTaskModel,
    strategy: Strategy,
    settings: Settings,
    budget: Budget,
    tasks: Mapping[str, TaskData],
    samplers: Mapping[str, Sampler],
) -> Identity:
    """All that decides a run's updates, under names that an error can show. Texts appear only as digests."""
    identity = identify_setup(model.encoder, settings, budget) | {
        "trainable weights": sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
        "strategy": type(strategy).__name__,
        **_flattened(strategy.arguments(), "the strategy"),
        "tasks": list(model.tasks),
        "tasks with data": list(tasks),
        _SHARED_ROWS: [list(sampler.tasks) for sampler in samplers.values() if len(sampler.tasks) > 1],
    }
    for name, data in tasks.items():
        identity |= identify_data(name, data.train, data.given_dev)
        identity |= _flattened(recipes.to_json(data.task), repr(name))
    return as_stored(identity)


def identify_setup(encoder: BertEncoder, settings: Settings, budget: Budget) -> Identity:
    return {
        "encoder": encoder.name,
        **_flattened(asdict(encoder.config), "the encoder"),
        "max_length": encoder.tokenizer.max_length,
        "precision": encoder.asked_precision,
        **{field.name: getattr(settings, field.name) for field in fields(settings) if field.compare},
        **asdict(budget),
    }


def identify_data(name: str, train: Sequence[Example], dev: Sequence[Example]) -> Identity:
    identity = {}
    for part, examples in [("training", train), ("dev", dev)]:
        digest = digest_of(map(_content, examples))
        identity[f"the {part} data of {name!r}"] = f"{len(examples)} examples, digest {digest}"
    return identity


def _content(example: Example) -> tuple[Any, ...]:
    return example.texts, example.label, *filter(None, [example.spans, unknown_labels(example.label)])


def without_dev_data(identity: Identity) -> Identity:
    """For what stays beside a saved model. The digest of a small dev set would confirm a guess at its rows."""
    return {key: value for key, value in identity.items() if not key.startswith("the dev data of ")}


def as_stored(identity: Identity) -> Identity:
    return json.loads(json.dumps(identity, default=_plain))


def differences(earlier: Identity, now: Identity) -> str:
    # Only the earlier keys count: a later release may know more settings than the one that wrote them.
    changed = [
        _difference(key, earlier[key], now.get(key)) for key in earlier if not _agree(earlier[key], now.get(key))
    ]
    return "; ".join(changed[:3])


def _agree(earlier: Any, now: Any) -> bool:
    """Of a stored task, only its own fields count: a later release may know more than the one that wrote it."""
    if isinstance(earlier, dict) and isinstance(now, dict) and "$task" in earlier:
        return all(now.get(key) == value for key, value in earlier.items())
    if isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        return all(map(_agree, earlier, now))
    return bool(earlier == now)


def _difference(name: str, earlier: Any, now: Any) -> str:
    """Two long values are shown from just before their first difference."""
    was, is_now = repr(earlier), repr(now)
    shared = next((at for at, pair in enumerate(zip(was, is_now, strict=False)) if pair[0] != pair[1]), 0)
    if (start := shared - 40) > 100:
        was, is_now = f"...{was[start:]}", f"...{is_now[start:]}"
    return f"{name} was {was[:200]}, and is {is_now[:200]}"


def _flattened(values: Mapping[str, Any], owner: str) -> Identity:
    flat: Identity = {}
    for key, value in values.items():
        name = f"the {key.lstrip('$')} of {owner}"
        flat |= _flattened(value, name) if isinstance(value, dict) and "$head" in value else {name: value}
    return flat


def digest_of(items: Iterable[Any]) -> str:
    digest, encode = hashlib.sha256(), json.JSONEncoder(default=_plain).encode
    for item in items:
        digest.update(encode(item).encode())
    return digest.hexdigest()[:12]


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.tolist() if hasattr(value, "tolist") else repr(value)
