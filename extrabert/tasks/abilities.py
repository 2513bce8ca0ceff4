"""What a kind of task can do besides learning and answering. `Task` has all three abilities, with plain defaults."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from extrabert.data import Example
from extrabert.tasks.findings import Answer, Finding

if TYPE_CHECKING:
    from torch import Tensor


class Detectable:
    """How `eb.train` and the command line read, recognise and split a kind's data.

    Attributes:
        needs_labels: False for a kind that learns from plain text.
        takes_words: Whether an input that is a list of strings is a text's words, and not a pair.
        counts_characters: Whether answers hold character offsets, so that a text must keep its spaces.
    """

    needs_labels: ClassVar[bool] = True
    takes_words: ClassVar[bool] = False
    counts_characters: ClassVar[bool] = False

    @classmethod
    def reading_options(cls) -> dict[str, Any]:
        """The arguments of `data.read` that the command line gives for this kind's files."""
        return {} if cls.needs_labels else {"label": False}

    @classmethod
    def recognises(cls, examples: Sequence[Example]) -> bool:
        """Whether these labelled examples are clearly of this kind."""
        return False

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        """Make the task, taking any argument that `options` lacks from the labelled examples."""
        return cls(**options)

    def stratum(self, label: Any) -> Hashable:
        """The group of a label, for holding out a stratified dev set."""
        return None


class Reportable:
    """What the training report shows about a kind."""

    def baseline(self, labels: Sequence[Any]) -> Any:
        """The best constant answer for these training labels, or None if the kind has none."""
        return None

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any] | None:
        """Answers to the dev examples that need no model. By default, `baseline` for each."""
        constant = self.baseline([example.label for example in train])
        return None if constant is None else [constant] * len(dev)

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        """Tables, plots and concerns about the answers to the dev examples."""
        return []

    def calibration_findings(self, outputs: Tensor, labels: Sequence[Any]) -> list[Finding]:
        """Findings about the effect of `calibrate`."""
        return []


class Exportable:
    """How a kind appears in an ONNX graph.

    Attributes:
        reads: What the graph gives the head: a vector for each text, each token or each mask. None bars export, and
            is the default for a kind with its own `encode`.
    """

    reads: ClassVar[Literal["text", "tokens", "masks"] | None] = "text"

    def served(self, outputs: Tensor) -> Tensor:
        """What the graph returns for the head's outputs, such as probabilities."""
        return outputs

    def serving_notes(self) -> dict[str, Any]:
        """The plain values, such as label names, that a server needs to turn those into answers."""
        return {}
