"""The contract of a kind of task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from extrabert.data import Example
from extrabert.errors import InputError, quoted, require
from extrabert.heads import Linear, TaskHead
from extrabert.model import BertEncoder, Tokenizer, Tokens
from extrabert.registry import Registry
from extrabert.tasks import score_names
from extrabert.tasks.findings import Finding

Use = Literal["predict", "score", "train"]
Answer = tuple[Any, float | None]
"""A prediction and its confidence."""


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
        return sum(map(len, self.sequences))

    @property
    def spans(self) -> int:
        return sum(len(tokens.spans) for tokens in self.sequences)

    @property
    def cut(self) -> bool:
        return any(tokens.cut for tokens in self.sequences)


def rows_by_example(outputs: Tensor, encoded: Sequence[Encoded]) -> list[NDArray[Any]]:
    """Split a head's outputs, on the host: one row for each example, or one for each span that it reads."""
    counts = [item.spans for item in encoded]
    counts = counts if sum(counts) == len(outputs) else [len(outputs) // len(encoded)] * len(encoded)
    return np.split(outputs.numpy(force=True), np.cumsum(counts)[:-1])


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """Describes a problem. A task holds neither data nor weights, and is saved as its registered name and its fields.

    A kind with one answer for each text or pair implements the abstract methods. Others override `encode` too.

    Attributes:
        head: The recipe for the task's own layers.
        weight: Multiplies the task's loss.
        pairs: Whether the inputs are pairs of texts. By default, the training examples settle it.
        lower_is_better, higher_is_better: The names of its scores, by direction. Standard ones, such as "mae" and
            "f1", need no mention.
        compares_rows: Whether `loss` sets rows against each other, and so must see all of a step's at once. A trial
            before training also finds that out.
        needs_labels: False for a kind that learns from plain text.
        takes_words: Whether an input that is a list of strings is a text's words, and not a pair.
        counts_characters: Whether answers hold places in the text, which must then keep its spaces.
    """

    head: TaskHead = field(default_factory=Linear)
    weight: float = 1.0
    pairs: bool | None = None
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    compares_rows: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    takes_words: ClassVar[bool] = False
    counts_characters: ClassVar[bool] = False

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
        if (known := score_names.lower_is_better(score)) is None:
            raise InputError(
                f"{type(self).__name__} does not say whether more or less of its score {score!r} is better. "
                f"In the class, set higher_is_better = ({score!r},) or lower_is_better = ({score!r},)."
            )
        return known

    @classmethod
    def reading_options(cls) -> dict[str, Any]:
        """The arguments of `data.read` that the command line gives for this kind's files."""
        return {} if cls.needs_labels else {"label": False}

    @classmethod
    def recognises(cls, examples: Sequence[Example]) -> bool:
        """Whether the labelled examples have a form that shows `eb.train` that they are of this kind."""
        return False

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        """Make the task for `eb.train`, taking from the labelled examples any argument that `options` lacks."""
        return cls(**options)

    @property
    def takes_pairs(self) -> bool | None:
        """None while that is not settled."""
        return self.head.siamese or self.pairs

    def fit(self, examples: Sequence[Example]) -> Self:
        """Return a copy with the values that the training examples settle. Values settled earlier stay."""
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
        sequences = tokenizer.encode(texts, read_all=self.head.pooling == "mean")
        return [
            Encoded(
                tuple(sequences[index * per_example : (index + 1) * per_example]),
                np.asarray([self.target(example.label)]) if labelled else None,
            )
            for index, example in enumerate(examples)
        ]

    def augment(self, encoded: Encoded, random: np.random.Generator) -> Encoded:
        """Vary an example afresh each time that a step draws it, as masking does."""
        return encoded

    def build(self, encoder: BertEncoder) -> nn.Module:
        """Make the task's layers. They may share a weight with the encoder."""
        return self.head.build(encoder.width, self.outputs)

    @property
    def stored_head(self) -> str | None:
        """For a pre-training task, which of the encoder's `stored_heads` its head starts from and then replaces."""
        return None

    def confidence(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Sequence[float | None]:
        """Each answer's probability, for a kind that has one."""
        return [None] * len(encoded)

    def answer(self, outputs: Tensor, encoded: Sequence[Encoded], **options: Any) -> list[Answer]:
        answers = self.decode(outputs, encoded, **options)
        require(len(answers) == len(encoded), f"{type(self).__name__}.decode must return one answer for each example.")
        return list(zip(answers, self.confidence(outputs, encoded), strict=True))

    def calibrate(self, outputs: Tensor, labels: Sequence[Any]) -> Self:
        """Return a copy with the values that the trained head's outputs for the dev examples settle."""
        return self

    def calibration_findings(self, outputs: Tensor, labels: Sequence[Any]) -> list[Finding]:
        """What the report shows about `calibrate`."""
        return []

    @property
    def reads(self) -> Literal["text", "tokens", "masks"] | None:
        """What an exported graph gives the head: a vector for each text, each token or each mask. None bars export."""
        return "text" if type(self).encode is Task.encode else None

    def served(self, outputs: Tensor) -> Tensor:
        """What an exported graph returns for the head's outputs."""
        return outputs

    def serving_notes(self) -> dict[str, Any]:
        """The plain values that a server needs to turn those into answers."""
        return {}

    def describe(self) -> str:
        """What the task does, in a line."""
        return TASKS.name_of(self)

    def stratum(self, label: Any) -> Hashable:
        """A dev set that is held out keeps the shares of the labels that differ in this."""
        return None

    def baseline(self, labels: Sequence[Any]) -> Any:
        """The best constant answer for these training labels, or None if the kind has none."""
        return None

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any] | None:
        """Answers to the dev examples that take no model. By default, `baseline` for each."""
        constant = self.baseline([example.label for example in train])
        return None if constant is None else [constant] * len(dev)

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        """What the report shows about the answers to the dev examples."""
        return []


TASKS: Registry[Task] = Registry("task", Task)
register_task = TASKS.register
