"""The contract of a kind of task."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from extrabert.data import Example
from extrabert.decoding.arrays import on_host
from extrabert.deferred import nn
from extrabert.errors import InputError, quoted, require, require_count
from extrabert.heads import Linear, TaskHead
from extrabert.registry import Registry, is_built_in
from extrabert.tasks import metrics
from extrabert.tasks.abilities import Detectable, Exportable, Reportable
from extrabert.tasks.findings import Answer
from extrabert.tokenization import Tokenizer, Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from extrabert.model import BertEncoder

Use = Literal["predict", "score", "train"]


@dataclass(frozen=True, slots=True)
class Encoded:
    """An example as the model takes it.

    Attributes:
        sequences: What the encoder reads: one sequence, two for a siamese head, or the windows of a long text.
        targets: What `Task.loss` gets for this example, joined with the others' along the first dimension.
        count: The number of terms that the example adds to the loss.
        context: Anything else that `augment` or `decode` needs.
        vectors: The encoder's vector for each span, where the model has computed them beforehand.
    """

    sequences: tuple[Tokens, ...]
    targets: NDArray[Any] | None = None
    count: int = 1
    context: Any = None
    vectors: NDArray[np.float32] | None = None

    @property
    def length(self) -> int:
        return sum([len(tokens.ids) for tokens in self.sequences])

    @property
    def spans(self) -> int:
        return sum([len(tokens.spans) for tokens in self.sequences])

    @property
    def cut(self) -> bool:
        return any(tokens.cut for tokens in self.sequences)


@dataclass(frozen=True, slots=True, kw_only=True)
class SoftExample(Example):
    """`loss` gets its `probabilities`, one for each label, in place of the target of its label."""

    probabilities: NDArray[np.float32] = field(compare=False, repr=False)


def target_of(task: Task, example: Example) -> ArrayLike:
    return example.probabilities if isinstance(example, SoftExample) else task.target(example.label)


def holding_vectors(encoded: Sequence[Encoded], vectors: NDArray[np.float32]) -> list[Encoded]:
    """Give each example its own rows."""
    held, start = [], 0
    for item in encoded:
        held.append(
            Encoded(item.sequences, item.targets, item.count, item.context, vectors[start : start + item.spans])
        )
        start += item.spans
    return held


def joined_targets(encoded: Iterable[Encoded]) -> NDArray[Any]:
    return np.concatenate([cast(NDArray[Any], item.targets) for item in encoded])


def joined_vectors(encoded: Iterable[Encoded]) -> NDArray[np.float32]:
    return np.concatenate([cast(NDArray[np.float32], item.vectors) for item in encoded])


def text_vectors(encoded: Sequence[Encoded]) -> NDArray[np.float32]:
    """One for each example that holds its vectors: their mean, for a long text or a siamese pair."""
    rows: list[Any] = [item.vectors for item in encoded]
    return np.array([own[0] if len(own) == 1 else own.mean(0) for own in rows])


def outputs_by_example(outputs: Tensor, encoded: Sequence[Encoded]) -> list[NDArray[Any]]:
    """Split a head's outputs, on the host: one row for each example, or one for each span that it reads."""
    if len(encoded) == 1:
        return [on_host(outputs)]
    counts = [item.spans for item in encoded]
    counts = counts if sum(counts) == len(outputs) else [len(outputs) // len(encoded)] * len(encoded)
    return np.split(on_host(outputs), np.cumsum(counts)[:-1])


@dataclass(frozen=True, kw_only=True)
class Task(Detectable, Reportable, Exportable, ABC):
    """Describes a problem. A task holds neither data nor weights, and is saved as its registered name and its fields.

    A kind with one answer for each text or pair implements the abstract methods. Others override `encode` too.
    Detection, reporting and export are separate abilities, in `abilities.py`.

    Attributes:
        head: The recipe for the task's own layers.
        weight: Multiplies the task's loss.
        pairs: Whether the inputs are pairs of texts. By default, the training examples decide.
        max_windows: A single text that is longer than the encoder's limit is read in up to this many windows, and the
            head gets the mean of their vectors. By default it is cut, unless `eb.train` sets this.
        lower_is_better, higher_is_better: The names of its scores, by direction. Standard ones, such as "mae" and
            "f1", need no mention.
        compares_rows: Whether `loss` compares rows, as a contrastive loss does, and so needs the whole step at once.
        stored_head: For a pre-training task, which of the encoder's `stored_heads` it starts from and then replaces.
    """

    head: TaskHead = field(default_factory=Linear)
    weight: float = 1.0
    pairs: bool | None = None
    max_windows: int | None = None
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    compares_rows: ClassVar[bool] = False
    stored_head: ClassVar[str | None] = None
    augments: ClassVar[bool] = False
    calibrates: ClassVar[bool] = False
    custom_methods: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        """Record what the class overrides, in `augments`, `calibrates` and `custom_methods`."""
        super().__init_subclass__()
        names = ("target", "loss", "decode", "score", "encode", "augment", "build", "calibrate", "served", "reads")
        owner = {name: next(base for base in cls.__mro__ if name in vars(base)) for name in names}
        cls.augments, cls.calibrates = owner["augment"] is not Task, owner["calibrate"] is not Task
        cls.custom_methods = frozenset(name for name in names if not is_built_in(owner[name]))
        if owner["encode"] is not Task and owner["reads"] is Exportable:
            cls.reads = None

    def __post_init__(self) -> None:
        require(isinstance(self.head, TaskHead), f"head must be like eb.heads.MLP(), not {quoted(self.head)}.")
        require(
            isinstance(self.weight, Real) and 0 <= float(self.weight) < math.inf,
            f"A task's weight must be a number of at least 0, not {quoted(self.weight)}.",
        )
        require(
            isinstance(self.lower_is_better, Collection) and isinstance(self.higher_is_better, Collection),
            "lower_is_better and higher_is_better must name scores, as in lower_is_better = ('distance',).",
        )
        require(not (self.head.siamese and self.pairs is False), "A siamese head needs pairs. Choose another head.")
        require_count("max_windows", 1 if self.max_windows is None else self.max_windows)

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the head gives for each row."""

    @abstractmethod
    def target(self, label: Any) -> ArrayLike:
        """Turn a label into the number or vector that `loss` wants. Raise `InputError` for a wrong label."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The sum, not the mean, of the rows' losses. The trainer divides it by the whole step's count.

        `outputs` is (rows, `self.outputs`). `targets` is (rows,) where `target` gives a number, and else (rows, ...).
        """

    @abstractmethod
    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        """One answer for each example. Further keyword arguments become options of `predict`."""

    @abstractmethod
    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        """Named scores of the answers against the true labels."""

    def headline(self, scores: Mapping[str, float]) -> float:
        """The task's term in the overall score, from 0 to 1. It is the first score, or 1 / (1 + it) if an error."""
        name, first = next(iter(scores.items()))
        return 1 / (1 + max(first, 0.0)) if self.is_error(name) else first

    def is_error(self, score: str) -> bool:
        """Whether less of the named score is better. Raises `InputError` if that is not known."""
        for names, lower in [(self.lower_is_better, True), (self.higher_is_better, False)]:
            if score in ([names] if isinstance(names, str) else names):
                return lower
        if (known := metrics.lower_is_better(score)) is None:
            raise InputError(
                f"{type(self).__name__} does not say whether more or less of its score {score!r} is better. "
                f"In the class, set higher_is_better = ({score!r},) or lower_is_better = ({score!r},)."
            )
        return known

    @property
    def takes_pairs(self) -> bool | None:
        """None until the user or training has decided."""
        return self.head.siamese or self.pairs

    @property
    def encodes_texts_apart(self) -> bool:
        """Then a text that comes in several pairs is read only once in prediction."""
        return self.head.siamese

    def for_encoder(self, encoder: BertEncoder) -> Self:
        """Return a copy with the defaults that depend on the checkpoint, such as its pooling."""
        head = self.head.with_default_pooling(encoder.trained_pooling)
        return self if head is self.head or self.reads != "text" else replace(self, head=head)

    def loss_of(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Tensor:
        """`loss` on these examples' targets. Override it where the loss needs more of them than that."""
        from extrabert.model.hardware import to_device

        targets = joined_targets(encoded)
        targets = targets.astype(np.float32) if targets.dtype == np.float64 else targets
        return self.loss(outputs, to_device(targets, outputs.device))

    def length_limit(self, tokenizer: Tokenizer) -> int:
        """The most tokens of one input that are read."""
        return tokenizer.max_length * (1 if self.takes_pairs else self.max_windows or 1)

    def fit(self, examples: Sequence[Example]) -> Self:
        """Return a copy with values fitted to the training examples. Values fitted earlier stay."""
        return self if self.pairs is not None else replace(self, pairs=self.head.siamese or examples[0].is_pair)

    def check(self, example: Example, use: Use) -> None:
        """Raise `InputError` if the example does not suit this task."""
        if self.takes_pairs is not None and example.is_pair != self.takes_pairs:
            raise InputError(
                "it is a single text, but the task takes pairs. Give (text, text_pair)."
                if self.takes_pairs
                else "it is a pair, but the task takes single texts. Give one string for each example."
            )
        if use != "predict":
            require(example.label is not None, "it has no label. Unlabelled examples can only go to predict.")
            self.target(example.label)

    def expand(self, examples: Sequence[Example], tokenizer: Tokenizer) -> Sequence[Example]:
        """The examples to train on or score, for a kind that makes its own from those that it is given."""
        return examples

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        """Tokenize the examples. The trainer does this once for a whole run.

        Return one item for each example. When `labelled`, which is for training, a long one may become several.
        """
        per_example = 2 if self.head.siamese else 1
        texts = [text for example in examples for text in (example.texts if self.head.siamese else [example.input])]
        read_all = self.head.pooling == "mean"
        flat = tokenizer.encode(texts, read_all=read_all)
        sequences = [tuple(flat[start : start + per_example]) for start in range(0, len(flat), per_example)]
        if self.max_windows and (long := [at for at, e in enumerate(examples) if not e.is_pair and flat[at].cut]):
            windows = tokenizer.encode_windows([examples[at].text for at in long], self.max_windows, read_all=read_all)
            for at, own in zip(long, windows, strict=True):
                sequences[at] = own
        return [
            Encoded(own, np.asarray([target_of(self, example)]) if labelled else None)
            for own, example in zip(sequences, examples, strict=True)
        ]

    def augment(self, encoded: Encoded, random: np.random.Generator) -> Encoded:
        """Data augmentation, such as masking. It is called each time that a step draws the example."""
        return encoded

    def build(self, encoder: BertEncoder) -> nn.Module:
        """Make the task's layers. They may share a weight with the encoder."""
        return self.head.build(encoder.width, self.outputs)

    def confidence(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Sequence[float | None]:
        """Each answer's probability, for a kind that has one."""
        return [None] * len(encoded)

    @property
    def needs_vectors(self) -> bool:
        """Whether `confidence` reads each example's `vectors`."""
        return False

    def calibrate(self, outputs: Tensor, labels: Sequence[Any]) -> Self:
        """Return a copy with values, such as a threshold, fitted to the trained head's outputs on dev."""
        return self

    def describe(self) -> str:
        """What the task does, in a line."""
        return TASKS.name_of(self)


def with_confidence(task: Task, outputs: Tensor, encoded: Sequence[Encoded], **options: Any) -> list[Answer]:
    answers = task.decode(outputs, encoded, **options)
    require(len(answers) == len(encoded), f"{type(task).__name__}.decode must return one answer for each example.")
    return list(zip(answers, task.confidence(outputs, encoded), strict=True))


TASKS: Registry[Task] = Registry("task", Task)
register_task = TASKS.register


def require_token_head(task: Task) -> None:
    require(
        not task.head.siamese and task.head.pooling == "first",
        f"{type(task).__name__} reads single tokens, so {task.head} does not fit it. "
        "Use a head that is not siamese, such as eb.heads.Linear(), and leave its pooling as it is.",
    )
