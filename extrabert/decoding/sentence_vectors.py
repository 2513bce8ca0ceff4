"""How a `sentence-transformers` checkpoint makes its vectors: a prompt, a length, pooling, and the layers after it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from extrabert.data.example import Input, as_examples, chunked
from extrabert.decoding.arrays import sigmoid
from extrabert.errors import quote_list, require, require_choice, require_count
from extrabert.tokenization.tokenizer import Text, Tokenizer
from extrabert.tokenization.tokens import Tokens, report_cut_texts

Pooling = Literal["first", "pooler", "mean"]
POOLINGS = get_args(Pooling)
Vectors = NDArray[np.float32]

# In the order in which their vectors are joined, each with the flag that older checkpoints have for it.
POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
# By their classes' names. The class that a checkpoint names is never imported.
_LAYERS: dict[str, Callable[[Vectors], Any]] = {
    "Normalize": lambda vectors: normalised(vectors),
    "Identity": lambda vectors: vectors,
    "Tanh": np.tanh,
    "ReLU": lambda vectors: vectors.clip(min=0),
    "GELU": lambda vectors: vectors * (1 + np.vectorize(math.erf)(vectors / math.sqrt(2))) / 2,
    "Sigmoid": sigmoid,
}


def normalised(vectors: Vectors) -> Vectors:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


@dataclass(frozen=True)
class SentenceVectors:
    """The defaults are the mean of the tokens, as for a checkpoint that says nothing.

    Attributes:
        layers: What follows the pooling: "Linear", a name in `_LAYERS`, or that of a module that cannot be run.
        weights: The weight and bias of each "Linear", under its position in `layers`.
        width: How many of the dimensions are kept.
    """

    poolings: Sequence[str] = ("mean",)
    layers: Sequence[str] = ()
    max_length: int | None = None
    lowercase: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    pools_prompt: bool = True
    width: int | None = None
    weights: Mapping[str, Vectors] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        for name in ("max_length", "width"):
            require_count(name, getattr(self, name) or 1)
        names = [*self.poolings, *self.layers, *self.prompts.values(), self.default_prompt or ""]
        require(self.poolings and all(isinstance(name, str) for name in names), "A pooling, layer or prompt is wrong.")

    @classmethod
    def of(cls, pooling: Pooling | None) -> "SentenceVectors":
        """A plain vector: the mean of the tokens', or the first one's."""
        require_choice("pooling", pooling or "mean", POOLINGS)
        return cls(["cls" if pooling in ("first", "pooler") else "mean"])

    def embed(
        self,
        texts: Iterable[Input],
        tokenizer: Tokenizer,
        read: Callable[[Sequence[Tokens]], Vectors],
        prompt_name: str | None,
    ) -> Vectors:
        """`read` runs the encoder, and returns a vector for each span."""
        chunks, cut = [], 0
        for examples in chunked(as_examples(texts), self._texts_at_a_time):
            sequences = self.tokenize([example.input for example in examples], tokenizer, prompt_name)
            cut += sum(tokens.cut for tokens in sequences)
            chunks.append(self.finish(read(sequences), sequences))
        if not chunks:
            return self.embed([""], tokenizer, read, prompt_name)[:0]
        report_cut_texts(cut, sum(map(len, chunks)), tokenizer.limit(self.max_length))
        return np.concatenate(chunks)

    def tokenize(self, texts: Sequence[Text], tokenizer: Tokenizer, prompt_name: str | None) -> list[Tokens]:
        """Each sequence names the spans that `finish` needs."""
        unknown = [name for name in self.poolings if name not in POOLING_FLAGS]
        unknown += [name for name in self.layers if name not in (*_LAYERS, "Linear")]
        require(
            not unknown, f"This checkpoint's {quote_list(unknown)} cannot be run. For plain vectors, give pooling=."
        )
        if (prompt_name := prompt_name or self.default_prompt) is not None:
            require_choice("prompt_name", prompt_name, self.prompts)
        prompt = "" if prompt_name is None else self.prompts[prompt_name]

        def prepared(text: Text) -> Text:
            first, *rest = [text] if isinstance(text, str) else text
            parts = [part.lower() if self.lowercase else part for part in (prompt + first, *rest)]
            return (parts[0], parts[1]) if rest else parts[0]

        # The prompt's own sequence ends in a special token, which comes only after the text here.
        skipped = len(tokenizer.encode([prepared("")])[0]) - 1 if prompt and not self.pools_prompt else 0
        sequences = tokenizer.encode(list(map(prepared, texts)), max_length=self.max_length)
        return [self._reading(tokens, min(skipped, len(tokens) - 1)) for tokens in sequences]

    def finish(self, rows: Vectors, sequences: Sequence[Tokens]) -> Vectors:
        """From the encoder's vectors for those spans to one vector for each text."""
        if self._needs_every_token:
            parts = np.split(rows, np.cumsum([len(tokens.spans) for tokens in sequences])[:-1])
            rows = np.stack([self._pooled(part, len(tokens)) for part, tokens in zip(parts, sequences, strict=True)])
        for at, layer in enumerate(self.layers):
            if layer == "Linear":
                rows = rows @ self.weights[f"{at}.weight"].T + self.weights.get(f"{at}.bias", 0)
            else:
                rows = _LAYERS[layer](rows)
        return rows[:, : self.width].astype(np.float32, copy=False)

    @property
    def _texts_at_a_time(self) -> int:
        """Few enough that the vectors of their spans fit in memory."""
        return 256 if self._needs_every_token else 8192

    @property
    def _needs_every_token(self) -> bool:
        return list(self.poolings) not in (["cls"], ["mean"])

    def _reading(self, tokens: Tokens, first: int) -> Tokens:
        if self._needs_every_token:
            return tokens.reading(range(first, len(tokens)))
        return replace(tokens, spans=((first, first + 1 if self.poolings[0] == "cls" else len(tokens)),))

    def _pooled(self, rows: Vectors, length: int) -> Vectors:
        positions = np.arange(length - len(rows), length) + 1.0
        pooled = {
            "cls": rows[0],
            "max": rows.max(0),
            "mean": rows.mean(0),
            "mean_sqrt_len_tokens": rows.sum(0) / len(rows) ** 0.5,
            "weightedmean": positions @ rows / positions.sum(),
            "lasttoken": rows[-1],
        }
        return np.concatenate([pooled[name] for name in self.poolings])
