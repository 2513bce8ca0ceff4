"""A tag for each word."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from extrabert.data import Example
from extrabert.data.labels import ENTITY_TAG, mostly_entity_tags
from extrabert.data.tables.spans import as_span
from extrabert.decoding import entities
from extrabert.decoding.arrays import softmax
from extrabert.deferred import functional
from extrabert.errors import InputError, quote_list, quoted, require
from extrabert.tasks import metrics
from extrabert.tasks.entity_spans import are_entities, entities_in, known_entities, tags_of
from extrabert.tasks.findings import Answer, Finding, label_findings
from extrabert.tasks.labelled import LabelledTask, in_order, is_list_of_labels
from extrabert.tasks.task import Encoded, Use, outputs_by_example, register_task, require_token_head
from extrabert.tokenization import Tokenizer
from extrabert.tokenization.tokens import TokenOffsets
from extrabert.tokenization.windows import read_in_windows
from extrabert.tokenization.words import first_tokens, pieces_of

if TYPE_CHECKING:
    from torch import Tensor


_NO_TAG = -1


@register_task("tagging")
@dataclass(frozen=True)
class Tagging(LabelledTask):
    """Cross-entropy at each word's first token. A text of any length is read in overlapping windows.

    A list of words gets a list of tags. A string gets a list of dicts of `text`, `label`, `start` and `end`: its
    entities, for BIO tags, and else its words. Scores: accuracy; for BIO tags, first the entities' F1, precision and
    recall.

    Labels take the same two forms: a tag for each word, where None is neither learnt nor scored; or a string's
    entities, which must be found to the character.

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
        have_tags = all(example.spans is not None and _are_tags(example.label) for example in examples)
        return have_tags or any(not e.is_pair and are_entities(e.label) and as_span(e.label[0]) for e in examples)

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        found = Counter(tag for example in examples if _are_tags(example.label) for tag in example.label)
        del found[None]
        spans = (span for example in examples if are_entities(example.label) for span in entities_in(example.label))
        found.update(tag for label, _, _ in spans for tag in (f"B-{label}", "O"))
        require(found, "no example has a list of tags. Give Example(words, label=tags), or a CoNLL file.")
        strays = [tag for tag in found if not ENTITY_TAG.fullmatch(str(tag))]
        if strays and "labels" not in options and mostly_entity_tags(found):
            odd = next(e for e in examples if _are_tags(e.label) and strays[0] in e.label)
            raise InputError(
                f"{odd.origin or quoted(odd.text)} has the tag {quoted(strays[0])} among tags that mark entities. "
                "Correct it, or list it with missing= if it means no tag. To have words tagged and no entities "
                "found, list all the tags with labels=."
            )
        inside = map(entities.inside, found) if entities.is_scheme(found) else ()
        return cls(**{"labels": in_order({*found, *inside}), **options})

    def check(self, example: Example, use: Use) -> None:
        require(not example.is_pair, "it is a pair, but the task takes a list of words or a single text.")
        super().check(example, use)
        if use != "predict" and example.spans is None:
            is_labelled_as_text = are_entities(example.label) or not len(example.label)
            require(is_labelled_as_text, "its text is one string. Give a list with a word for each tag.")
            require(self._marks_entities, "its label lists entities, but the task's tags mark none. Use BIO tags.")
            for _, start, end in entities_in(example.label):
                is_inside = 0 <= start < end <= len(example.text)
                require(is_inside, f"it has an entity from {start} to {end}, outside its text. Correct it.")
        elif use != "predict":
            require(not are_entities(example.label), "its text is a list of words. Give one string for its entities.")
            words, tags = len(example.words), len(example.label)
            require(words == tags, f"it has {words} words but {tags} tags. Give one tag for each word.")

    def target(self, label: Any) -> list[int]:
        if are_entities(label):
            return [self._tag_index(f"B-{name}") for name, _, _ in entities_in(label)]
        if not _are_tags(label):
            raise InputError(f"its label is {quoted(label)}. Give a list with one tag for each word.")
        return [_NO_TAG if tag is None else self.index(tag) for tag in label]

    def labels_in(self, label: Any) -> Iterable[Hashable]:
        return set(self.target(label)) - {_NO_TAG}

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        encoded = []
        for example, located in zip(examples, tokenizer.locate([example.text for example in examples]), strict=True):
            if labelled:
                positions, tags = self._training_tags(example, located)
                for tokens, members in read_in_windows(located.ids, positions, tokenizer):
                    encoded.append(Encoded((tokens,), tags[members], len(members)))
                continue
            places = pieces_of(example.text, located) if example.spans is None else None
            positions = first_tokens(example.text, located, example.spans or places or ())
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
        rows = [self._scored(*row) for row in zip(predictions, labels, strict=True)]
        pairs = [pair for row in rows if not any(map(are_entities, row)) for pair in zip(*row, strict=True)]
        accuracy = {"accuracy": sum(a == b for a, b in pairs) / max(1, len(pairs))}
        if not self._marks_entities:
            return accuracy
        hits, true, predicted = (counts.total() for counts in self._counts(rows))
        shares = {"precision": hits / max(1, predicted), "recall": hits / max(1, true)}
        return {"f1": metrics.f1(hits, true, predicted), **shares, **(accuracy if pairs else {})}

    def served(self, outputs: Tensor) -> Tensor:
        return softmax(outputs)

    def serving_notes(self) -> dict[str, Any]:
        return super().serving_notes() | {"entities": self._marks_entities}

    def describe(self) -> str:
        return f"tagging words with {len(self.labels):,} tags: {quote_list(self.labels, 100)}"

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any]:
        """Each word's commonest tag in training, and the commonest of all for a new word."""
        tagged = (e for e in train if e.spans is not None)
        pairs = (pair for e in tagged for pair in zip(e.words, self._named(e.label), strict=True))
        seen = Counter((word, tag) for word, tag in pairs if tag is not None)
        usual = Counter(tag for _, tag in seen.elements()).most_common(1)[0][0] if seen else self.labels[0]
        tag_of = dict(pair for pair, _ in reversed(seen.most_common()))
        in_texts = iter(known_entities(train, [example.text for example in dev if example.spans is None]))
        return [next(in_texts) if e.spans is None else [tag_of.get(word, usual) for word in e.words] for e in dev]

    def findings(self, train: Sequence[Example], dev: Sequence[Example], answers: Sequence[Answer]) -> list[Finding]:
        in_training = Counter(label for e in train for label, *_ in self._units(self._scored(e.label, e.label)[1]))
        counts = self._counts([self._scored(tags, e.label) for (tags, _), e in zip(answers, dev, strict=True)])
        return label_findings(list(in_training | counts[1]), in_training, *counts)

    def _training_tags(self, example: Example, located: TokenOffsets) -> tuple[np.ndarray, np.ndarray]:
        """The later pieces of a word such as "O'Neil" learn its tag too, because raw text is tagged by pieces."""
        if example.spans is None:
            pieces = pieces_of(example.text, located)
            tags = list(map(self._tag_index, tags_of(entities_in(example.label), pieces)))
            return first_tokens(example.text, located, pieces), np.array(tags, np.int64)
        spans, tags = example.spans, self.target(example.label)
        positions = first_tokens(example.text, located, spans).tolist()
        if compound := [at for at, word in enumerate(example.words) if not (word.isascii() and word.isalnum())]:
            pieces, taken = pieces_of(example.text, located), set(positions)
            words = np.searchsorted([start for start, _ in spans], [start for start, _ in pieces], "right") - 1
            firsts = first_tokens(example.text, located, pieces)
            for (start, _), position, word in zip(pieces, firsts, words, strict=True):
                if word >= compound[0] and start < spans[word][1] and position not in taken and tags[word] != _NO_TAG:
                    positions.append(position)
                    tags.append(self._continuation[tags[word]])
        has_tag = np.array(tags, np.int64) != _NO_TAG
        return np.array(positions, np.int64)[has_tag], np.array(tags, np.int64)[has_tag]

    def _tag_index(self, tag: str) -> int:
        """Some schemes have no B- tag for an entity, or no I- tag, and then the one that they have stands in."""
        alike = (prefix + tag[1:] for prefix in tag[0] + "BISU")
        return self.index(next((each for each in alike if each in self._index_of), tag))

    def _scored(self, prediction: Sequence[Any], label: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """An answer and its label in the task's own spelling, without the words that have no tag."""
        if are_entities(prediction) or are_entities(label):
            return prediction, label
        tags = self._named(label)
        known = [pair for pair in zip(prediction, tags, strict=True) if pair[1] is not None]
        return [answer for answer, _ in known], [tag for _, tag in known]

    def _counts(self, rows: Sequence[tuple[Sequence[Any], Sequence[Any]]]) -> list[Counter[Any]]:
        """By label: the units that are right, true and predicted."""
        predicted, true = ({(at, *u) for at, row in enumerate(rows) for u in self._units(row[side])} for side in (0, 1))
        return [Counter(unit[1] for unit in sorted(units, key=str)) for units in (true & predicted, true, predicted)]

    def _units(self, label: Sequence[Any]) -> list[tuple[Any, int, int]]:
        if not are_entities(label):
            return entities.units(label, self._marks_entities)
        return [(self.labels[self._tag_index(f"B-{name}")][2:], start, end) for name, start, end in entities_in(label)]

    def _named(self, tags: Sequence[Any]) -> list[Any]:
        return [None if index == _NO_TAG else self.labels[index] for index in self.target(tags)]

    @cached_property
    def _marks_entities(self) -> bool:
        return entities.is_scheme(self.labels)

    @cached_property
    def _continuation(self) -> list[int]:
        inside = [entities.inside(tag) if self._marks_entities else tag for tag in self.labels]
        return [self.labels.index(tag) if tag in self.labels else own for own, tag in enumerate(inside)]


def _are_tags(label: Any) -> bool:
    is_ordered = isinstance(label, list | tuple | np.ndarray)
    return is_ordered and is_list_of_labels([tag for tag in label if tag is not None])
