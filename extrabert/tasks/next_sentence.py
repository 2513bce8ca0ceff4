"""Next sentence prediction, BERT's second pre-training task."""

from __future__ import annotations

import random
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Self

from extrabert.data import Example
from extrabert.deferred import nn
from extrabert.errors import require
from extrabert.heads import Dense, TaskHead
from extrabert.tasks.classification import Classification
from extrabert.tasks.task import Use, register_task
from extrabert.tokenization import Tokenizer

if TYPE_CHECKING:
    from extrabert.model import BertEncoder

# Before a small letter, a full stop usually ends an abbreviation, and a line break only wraps a sentence.
_SURE_ENDS = r"(?<=[.!?])\s*\n\s*|(?<=[\u3002\uff01\uff1f])"
_LIKELY_ENDS = r"(?:(?<=[.!?])\s+|\s*\n\s*)"


@register_task("next_sentence")
@dataclass(frozen=True, kw_only=True)
class NextSentence(Classification):
    """Learns from plain documents, and answers a pair with "next" or "random".

    Each sentence is paired with the one after it or, half of the time, with one from another document. The default
    head starts as the checkpoint's own, where that has one.
    """

    labels: Sequence[Any] = ("next", "random")
    head: TaskHead = field(default_factory=Dense)
    pairs: bool | None = True
    needs_labels: ClassVar[bool] = False

    @classmethod
    def from_examples(cls, examples: Sequence[Example], **options: Any) -> Self:
        return cls(**options)

    def build(self, encoder: BertEncoder) -> nn.Module:
        from extrabert.heads.modules import load_stored

        head = super().build(encoder)
        if self.head == Dense() and (stored := encoder.stored_heads.get("next_sentence")):
            load_stored(head, stored)
        return head

    @property
    def stored_head(self) -> str | None:  # type: ignore[override]
        return "next_sentence" if self.head == Dense() else None

    def fit(self, examples: Sequence[Example]) -> Self:
        usable = any(example.is_pair or len(_sentences(example.text)) > 1 for example in examples)
        require(usable, "no text has two sentences. Give whole documents, or leave this task out.")
        return super().fit(examples)

    def check(self, example: Example, use: Use) -> None:
        if use == "predict" or example.is_pair:
            super().check(example, use)

    def expand(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Example]:
        pairs = [example for example in examples if example.is_pair]
        documents = [_sentences(e.text) for e in examples if not e.is_pair]
        sentences = [sentence for document in documents for sentence in document]
        chooser = random.Random(0)
        for start, stop in pairwise(accumulate(map(len, documents), initial=0)):
            for at in range(start, stop - 1):
                # A lone document has only its own other sentences to offer.
                barred = range(start, stop) if stop - start < len(sentences) else range(at, at + 2)
                if len(pairs) % 2 == 0 or len(barred) == len(sentences):
                    pairs.append(Example(sentences[at], sentences[at + 1], self.labels[0]))
                else:
                    other = chooser.randrange(len(sentences) - len(barred))
                    other += len(barred) * (other >= barred.start)
                    pairs.append(Example(sentences[at], sentences[other], self.labels[1]))
        return pairs

    def describe(self) -> str:
        return "telling whether one sentence follows another"

    def stratum(self, label: Any) -> Hashable:
        return None


def _sentences(text: str) -> list[str]:
    ends = f"{_SURE_ENDS}|{_LIKELY_ENDS}" + ("" if text.islower() else "(?![a-z])")
    return list(filter(str.strip, re.split(ends, text)))
