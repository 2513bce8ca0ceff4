"""One labelled or unlabelled input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any

from extrabert.errors import InputError, quoted


@dataclass(frozen=True, slots=True)
class Example:
    """A text, or a pair of texts, and optionally its label and an id.

    `text` may be given as a list of words. It is then their join, and `spans` marks each.

    Attributes:
        spans: The `(start, end)` of the parts of `text` that the task is about.
        origin: The file and line that it was read from, for error messages.
    """

    text: str
    text_pair: str | None = None
    label: Any = None
    id: str | int | None = None
    spans: tuple[tuple[int, int], ...] | None = field(default=None, repr=False, kw_only=True)
    origin: str | None = field(default=None, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) and is_words(self.text):
            ends = accumulate(len(word) + 1 for word in self.text)
            spans = tuple((end - 1 - len(word), end - 1) for word, end in zip(self.text, ends, strict=True))
            object.__setattr__(self, "spans", spans)
            object.__setattr__(self, "text", " ".join(self.text))

    @property
    def words(self) -> list[str]:
        """The text of each span."""
        return [self.text[start:end] for start, end in self.spans or ()]

    @property
    def is_pair(self) -> bool:
        return self.text_pair is not None

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,) if self.text_pair is None else (self.text, self.text_pair)

    @property
    def input(self) -> str | tuple[str, str]:
        return self.text if self.text_pair is None else (self.text, self.text_pair)


class PartialLabels(list[Any]):
    """The labels that apply to a text, where some others are `unknown`. Those are neither learnt nor scored.

    >>> labels = eb.data.PartialLabels(["late"], unknown=["broken"])
    >>> eb.MultiLabel(["late", "broken"]).score([["late", "broken"]], [labels])["micro_f1"]
    1.0
    """

    def __init__(self, labels: Iterable[Any] = (), unknown: Iterable[Any] = ()) -> None:
        super().__init__(labels)
        self.unknown = tuple(unknown)


def unknown_labels(label: Any) -> tuple[Any, ...]:
    return label.unknown if isinstance(label, PartialLabels) else ()


Input = str | Sequence[str] | Example


def is_words(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_list and all(isinstance(word, str) for word in value)


def as_examples(inputs: Iterable[Input], *, words: bool = False) -> Iterator[Example]:
    """Accept texts, pairs of texts and examples alike. With `words`, a list of strings is one text and not a pair."""
    if isinstance(inputs, str | bytes | Example):
        raise InputError(f"Expected a list of inputs, but got the single {quoted(inputs)}. Put it in a list.")
    is_frame = hasattr(inputs, "shape") and hasattr(inputs, "columns")
    if isinstance(inputs, Mapping) or is_frame or not isinstance(inputs, Iterable):
        raise InputError(
            f"Expected a list of texts, pairs or examples, but got a {type(inputs).__name__}. "
            "Give one split, such as `.dev`, or turn a table into examples with eb.data.read."
        )
    for index, item in enumerate(inputs):
        match item:
            case Example(str(), str() | None):
                example = item
            case str():
                example = Example(item)
            case _ if words and is_words(item):
                example = Example(item)  # type: ignore[arg-type]
            case [str(text), str(text_pair)]:
                example = Example(text, text_pair)
            case _:
                raise InputError(f"Input {index} is {quoted(item)}. Give a string, a pair of strings or an Example.")
        try:
            "".join(example.texts).encode()
        except UnicodeEncodeError as error:
            place = example.origin or f"Input {index}"
            raise InputError(f"{place}: the text holds half of a character, as a cut emoji does. Remove it.") from error
        yield example


def chunked[Item](items: Iterable[Item], size: int = 8192) -> Iterator[list[Item]]:
    """Take a long input a piece at a time, so that memory does not grow with it."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk
