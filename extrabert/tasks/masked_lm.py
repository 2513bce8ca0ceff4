"""Masked language modelling, BERT's main pre-training task."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from extrabert.data import Example
from extrabert.decoding.arrays import largest, softmax
from extrabert.decoding.labels import top_tokens
from extrabert.deferred import functional, nn
from extrabert.errors import require, require_count
from extrabert.heads import Dense, Linear
from extrabert.tasks.task import Encoded, Task, Use, outputs_by_example, register_task
from extrabert.tokenization import Tokenizer, Tokens
from extrabert.tokenization.windows import read_in_windows

if TYPE_CHECKING:
    from torch import Tensor

    from extrabert.model import BertEncoder


@register_task("masked_lm")
@dataclass(frozen=True, kw_only=True)
class MaskedLM(Task):
    """Learns from plain texts, whose labels it ignores. Its head is the checkpoint's own, where that has one.

    Each time that a passage is drawn, `rate` of its tokens are chosen afresh. Of those, 80% are masked, 10% replaced
    at random and 10% kept. An answer lists a token for each "[MASK]" in a text. Score: accuracy on fixed masks.

    Attributes:
        length: Documents are split into passages of at most this many tokens.
    """

    pairs: bool | None = False
    rate: float = 0.15
    length: int = 128
    reads = "masks"
    stored_head = "words"
    needs_labels: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.head == Linear(), f"MaskedLM has a head of its own, so {self.head} does not fit. Leave it out.")
        require(0 < self.rate <= 1, f"rate must be above 0 and at most 1, not {self.rate}.")
        require_count("length", self.length, least=3)

    @property
    def outputs(self) -> int:
        raise AttributeError("MaskedLM has an output for each token of its encoder's vocabulary.")

    def build(self, encoder: BertEncoder) -> nn.Module:
        from extrabert.heads.modules import TiedOutput, load_stored

        config = encoder.config
        activation = getattr(config, "classifier_activation", config.hidden_act)
        recipe = Dense(activation, config.layer_norm_eps, dropout=0)
        head = recipe.with_output(encoder.width, encoder.word_vectors.shape[1], TiedOutput(encoder))
        if stored := encoder.stored_heads.get("words"):
            load_stored(head, stored)
        return head

    def check(self, example: Example, use: Use) -> None:
        if use == "predict":
            super().check(example, use)

    def expand(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Example]:
        """Split the texts into even passages, and fix the masks that scoring uses."""
        texts = list(dict.fromkeys(text for example in examples for text in example.texts))
        room, passages = tokenizer.room(1, self.length), list[Example]()
        for text, located in zip(texts, tokenizer.locate(texts), strict=True):
            for part in np.array_split(np.arange(len(located)), -(-len(located) // room)) if len(located) else ():
                tokens = tokenizer.join(located.ids[part])[0]
                chosen = self._choose(tokens.ids, tokenizer, np.random.default_rng(zlib.crc32(tokens.ids.tobytes())))
                if len(chosen):
                    own_text = text[located.starts[part[0]] : located.ends[part[-1]]]
                    passages.append(_Passage(own_text, label=tokens.ids[chosen].tolist(), tokens=tokens, chosen=chosen))
        return passages

    def target(self, label: Any) -> NDArray[np.int64]:
        return np.array(label, np.int64)

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        mask = tokenizer.special_tokens[tokenizer.mask_token]
        if labelled and not all(isinstance(example, _Passage) for example in examples):
            examples = self.expand(examples, tokenizer)
        if passages := [example for example in examples if isinstance(example, _Passage)]:
            return [
                Encoded((p.tokens if labelled else _with(p.tokens, p.chosen, mask),), context=(tokenizer, True))
                for p in passages
            ]
        encoded = []
        for located in tokenizer.locate([e.text.replace("[MASK]", tokenizer.mask_token) for e in examples]):
            parts = read_in_windows(located.ids, np.flatnonzero(located.ids == mask), tokenizer)
            encoded.append(Encoded(tuple(tokens for tokens, _ in parts), context=(tokenizer, False)))
        return encoded

    def augment(self, encoded: Encoded, random: np.random.Generator) -> Encoded:
        [tokens], (tokenizer, _) = encoded.sequences, encoded.context
        chosen = self._choose(tokens.ids, tokenizer, random)
        true, fate = tokens.ids[chosen], random.random(len(chosen))
        mask = tokenizer.special_tokens[tokenizer.mask_token]
        any_token = random.integers(tokenizer.vocab_size, size=len(chosen))
        shown = np.select([fate < 0.8, fate < 0.9], [mask, any_token], true)
        return Encoded((_with(tokens, chosen, shown),), self.target(true), len(chosen))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded], *, top: int | None = None) -> list[Any]:
        """With `top`, each mask gets a dict of that many tokens and their probabilities, likeliest first."""
        tokenizer, for_scoring = encoded[0].context
        # The largest logits are found on the device, so that the whole vocabulary's never go to the host.
        if top is None:
            best = outputs_by_example(outputs.argmax(1), encoded)
            return [ids.tolist() if for_scoring else list(map(tokenizer.spell, ids.tolist())) for ids in best]
        require_count("top", top)
        probabilities, ids = largest(softmax(outputs), min(top, outputs.shape[1]))
        texts = zip(outputs_by_example(ids, encoded), outputs_by_example(probabilities, encoded), strict=True)
        return [[top_tokens(*mask, tokenizer) for mask in zip(*text, strict=True)] for text in texts]

    def score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> dict[str, float]:
        return {"accuracy": float(np.mean(np.concatenate(predictions) == np.concatenate(labels)))}

    def fit(self, examples: Sequence[Example]) -> Self:
        return self

    def served(self, outputs: Tensor) -> Tensor:
        return softmax(outputs)

    def describe(self) -> str:
        return f"filling in {self.rate:.0%} of the tokens, in passages of up to {self.length}"

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any]:
        commonest = Counter(id for example in train for id in example.label).most_common(1)[0][0]
        return [[commonest] * len(example.label) for example in dev]

    def _choose(self, ids: NDArray[np.int32], tokenizer: Tokenizer, random: np.random.Generator) -> NDArray[np.int64]:
        ordinary = np.flatnonzero(~np.isin(ids, list(tokenizer.special_tokens.values())))
        # Rounding at random keeps the rate right for short texts.
        count = max(1, int(self.rate * len(ordinary) + random.random()))
        return np.sort(random.permutation(ordinary)[:count])


@dataclass(frozen=True, kw_only=True, eq=False)
class _Passage(Example):
    """Its label lists the ids at the `chosen` positions."""

    tokens: Tokens
    chosen: NDArray[np.int64]


def _with(tokens: Tokens, chosen: NDArray[np.int64], shown: Any) -> Tokens:
    ids = tokens.ids.copy()
    ids[chosen] = shown
    return replace(tokens, ids=ids).reading(chosen.tolist())
