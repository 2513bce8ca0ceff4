"""A tag for each word."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from tokenizers import Regex, pre_tokenizers
from torch import Tensor
from torch.nn import functional

from extrabert.data import Example
from extrabert.data.labels import ENTITY_TAG, mostly_entity_tags
from extrabert.decoding import entities
from extrabert.errors import InputError, quote_list, quoted, require
from extrabert.tasks import metrics
from extrabert.tasks.findings import Answer, Finding, label_findings
from extrabert.tasks.labelled import LabelledTask, in_order, is_list_of_labels
from extrabert.tasks.task import Encoded, Use, outputs_by_example, register_task, require_token_head
from extrabert.tokenization import Tokenizer
from extrabert.tokenization.tokens import Span, TokenOffsets
from extrabert.tokenization.windows import read_in_windows

# Raw text is tagged in pieces that end at spaces and punctuation, and at each character of a script without spaces.
_PIECES = pre_tokenizers.Sequence(
    [pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Split(Regex(r"[\p{Han}\p{Hiragana}\p{Katakana}]"), "isolated")]
)


@register_task("tagging")
@dataclass(frozen=True)
class Tagging(LabelledTask):
    """Cross-entropy at each word's first token. A text of any length is read in overlapping windows.

    A list of words gets a list of tags. A string gets a list of dicts of `text`, `label`, `start` and `end`: its
    entities, for BIO tags, and else its words. Scores: accuracy; for BIO tags, first the entities' F1, precision and
    recall.

    >>> eb.Tagging(["O", "B-person"]).score([["B-person", "O"]], labels=[["B-person", "B-person"]])["recall"]
    0.5
    """

    reads = "tokens"
    takes_words: ClassVar[bool] = True
    counts_characters: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_head(self)

    @classmethod
    def recognises(cls, examples: Sequence[Example]) -> bool:
        return all(example.spans is not None and is_list_of_labels(example.label) for example in examples)

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        found = Counter(tag for example in examples if is_list_of_labels(example.label) for tag in example.label)
        require(found, "no example has a list of tags. Give Example(words, label=tags), or a CoNLL file.")
        strays = [tag for tag in found if not ENTITY_TAG.fullmatch(str(tag))]
        if strays and "labels" not in options and mostly_entity_tags(found):
            odd = next(e for e in examples if is_list_of_labels(e.label) and strays[0] in e.label)
            raise InputError(
                f"{odd.origin or quoted(odd.text)} has the tag {quoted(strays[0])} among tags that mark entities. "
                "Correct it or, to have words tagged and no entities found, list all the tags with labels=."
            )
        inside = map(entities.inside, found) if entities.is_scheme(found) else ()
        return cls(**{"labels": in_order({*found, *inside}), **options})

    def check(self, example: Example, use: Use) -> None:
        require(not example.is_pair, "it is a pair, but the task takes a list of words or a single text.")
        super().check(example, use)
        if use != "predict":
            require(example.spans is not None, "its text is one string. Give a list with a word for each tag.")
            words, tags = len(example.words), len(example.label)
            require(words == tags, f"it has {words} words but {tags} tags. Give one tag for each word.")

    def target(self, label: Any) -> list[int]:
        if not is_list_of_labels(label) or isinstance(label, set | frozenset):
            raise InputError(f"its label is {quoted(label)}. Give a list with one tag for each word.")
        return list(map(self.index, label))

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        encoded = []
        for example, located in zip(examples, tokenizer.locate([example.text for example in examples]), strict=True):
            if labelled:
                positions, tags = self._training_tags(example, located)
                for tokens, members in read_in_windows(located.ids, positions, tokenizer):
                    encoded.append(Encoded((tokens,), tags[members], len(members)))
                continue
            places = _pieces(example.text, located) if example.spans is None else None
            positions = _first_tokens(example.text, located, example.spans or places or ())
            parts = read_in_windows(located.ids, positions, tokenizer)
            context = entities.Words(example.text, places, [row for _, members in parts for row in members.tolist()])
            encoded.append(Encoded(tuple(tokens for tokens, _ in parts), context=context))
        return encoded

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        parts = zip(encoded, outputs_by_example(outputs.argmax(1), encoded), strict=True)
        return [entities.answer(best, item.context, self.labels, self._marks_entities) for item, best in parts]

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        pairs = [pair for a, b in zip(predictions, labels, strict=True) for pair in zip(a, self._named(b), strict=True)]
        accuracy = {"accuracy": sum(a == b for a, b in pairs) / max(1, len(pairs))}
        if not self._marks_entities:
            return accuracy
        hits, true, predicted = (counts.total() for counts in self._counts(predictions, labels))
        shares = {"precision": hits / max(1, predicted), "recall": hits / max(1, true)}
        return {"f1": metrics.f1(hits, true, predicted), **shares, **accuracy}

    def served(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def serving_notes(self) -> dict[str, Any]:
        return super().serving_notes() | {"entities": self._marks_entities}

    def describe(self) -> str:
        return f"tagging words with {len(self.labels):,} tags: {quote_list(self.labels, 100)}"

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any]:
        """Each word's commonest tag in training, and the commonest of all for a new word."""
        seen = Counter(pair for e in train for pair in zip(e.words, self._named(e.label), strict=True))
        usual = Counter(tag for _, tag in seen.elements()).most_common(1)[0][0]
        tag_of = dict(pair for pair, _ in reversed(seen.most_common()))
        return [[tag_of.get(word, usual) for word in example.words] for example in dev]

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        in_training = Counter(label for example in train for label, *_ in self._units(self._named(example.label)))
        counts = self._counts([tags for tags, _ in answers], [example.label for example in dev])
        return label_findings(list(in_training | counts[1]), in_training, *counts)

    def _training_tags(self, example: Example, located: TokenOffsets) -> tuple[np.ndarray, np.ndarray]:
        """The later pieces of a word such as "O'Neil" learn its tag too, because raw text is tagged by pieces."""
        spans, tags = example.spans or (), self.target(example.label)
        positions = _first_tokens(example.text, located, spans).tolist()
        if compound := [at for at, word in enumerate(example.words) if not (word.isascii() and word.isalnum())]:
            pieces, taken = _pieces(example.text, located), set(positions)
            words = np.searchsorted([start for start, _ in spans], [start for start, _ in pieces], "right") - 1
            first_tokens = _first_tokens(example.text, located, pieces)
            for (start, _), position, word in zip(pieces, first_tokens, words, strict=True):
                if word >= compound[0] and start < spans[word][1] and position not in taken:
                    positions.append(position)
                    tags.append(self._continuation[tags[word]])
        return np.array(positions, np.int64), np.array(tags, np.int64)

    def _counts(self, predictions: Sequence[Any], labels: Sequence[Any]) -> list[Counter[Any]]:
        """By label: the units that are right, true and predicted."""
        true = {(at, *unit) for at, tags in enumerate(labels) for unit in self._units(self._named(tags))}
        predicted = {(at, *unit) for at, tags in enumerate(predictions) for unit in self._units(tags)}
        return [Counter(unit[1] for unit in sorted(units, key=str)) for units in (true & predicted, true, predicted)]

    def _units(self, tags: Sequence[Any]) -> list[tuple[Any, int, int]]:
        return entities.units(tags, self._marks_entities)

    def _named(self, tags: Sequence[Any]) -> list[Any]:
        return [self.labels[index] for index in self.target(tags)]

    @cached_property
    def _marks_entities(self) -> bool:
        return entities.is_scheme(self.labels)

    @cached_property
    def _continuation(self) -> list[int]:
        inside = [entities.inside(tag) if self._marks_entities else tag for tag in self.labels]
        return [self.labels.index(tag) if tag in self.labels else own for own, tag in enumerate(inside)]


def _first_tokens(text: str, located: TokenOffsets, words: Sequence[Span]) -> np.ndarray:
    """-1 for a word that the tokenizer drops, as it does a zero-width space."""
    found = []
    for (start, _), (first, stop) in zip(words, located.tokens_of(words).tolist(), strict=True):
        # Byte-level BPE can give the space before a rare word a token of its own, and taggers are trained on that one.
        after_blank = first and located.ends[first - 1] == start and text[located.starts[first - 1] : start] in " "
        found.append(first - bool(after_blank) if first < stop else -1)
    return np.array(found, np.int64)


def _pieces(text: str, located: TokenOffsets) -> list[Span]:
    """Pieces that begin in the same token are merged, and those without a token are dropped."""
    places = [place for _, place in _PIECES.pre_tokenize_str(text)]
    merged: dict[int, Span] = {}
    for (start, end), token in zip(places, _first_tokens(text, located, places).tolist(), strict=True):
        if token >= 0:
            merged[token] = merged.get(token, (start,))[0], end
    return list(merged.values())
