"""Search: vectors in which a query lies nearest to its passage."""

from __future__ import annotations

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from extrabert.data import Example
from extrabert.data.example import chunked
from extrabert.decoding.arrays import on_host
from extrabert.decoding.sentence_vectors import SentenceVectors, Vectors, normalised
from extrabert.deferred import functional, torch
from extrabert.errors import InputError, quoted, require, require_count
from extrabert.heads import Embedding, TaskHead
from extrabert.tasks.task import Encoded, Task, Use, register_task
from extrabert.tokenization import Tokenizer, Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from extrabert.model import BertEncoder

# A passage is far longer than its queries, so reading it once for several saves most of the work.
_QUERIES_IN_A_ROW = 4
_BASELINE_DIMENSIONS, _QUERIES_RANKED_AT_ONCE = 2048, 512


@dataclass(frozen=True, slots=True)
class _Scored(Example):
    """A pair that is ranked against the others, and so is answered with a `Match`."""


class Match(NamedTuple):
    query: str
    passage: str
    query_vector: Vectors
    passage_vector: Vectors


@register_task("retrieval")
@dataclass(frozen=True, kw_only=True)
class Retrieval(Task):
    """Learns from (query, passage) pairs. It answers a text with its unit vector, and a pair with their cosine.

    The step's other passages are each query's negatives (Henderson et al. 2017). A pair's label may list hard
    negatives too. Scores: recall at 1 and 10, and the mean reciprocal rank, among the passages that are scored.

    Attributes:
        dimensions: Of the vectors. By default, the encoder's width.
        scale: Multiplies the cosines in the loss.
        query_prompt, passage_prompt: Put before each text. By default, the checkpoint's own.
        pools_prompt: Whether a prompt's tokens count in the mean. By default, as the checkpoint says.

    >>> pairs = [eb.data.Example("Where is my parcel?", "Track it with the link in your email.")]
    >>> model = eb.train({"search": pairs}, encoder, tasks={"search": "retrieval"}, max_steps=1)
    >>> model.embed(["Has it shipped?"], task="search").shape
    (1, 128)
    """

    head: TaskHead = field(default_factory=Embedding)
    dimensions: int | None = None
    scale: float = 20.0
    query_prompt: str | None = None
    passage_prompt: str | None = None
    pools_prompt: bool | None = None
    needs_labels: ClassVar[bool] = False
    compares_rows: ClassVar[bool] = True
    higher_is_better: ClassVar[tuple[str, ...]] = ("recall_at_1", "recall_at_10", "mrr")
    reads = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.head.siamese or self.head.sees_boundaries or self.head.pooling == "pooler"),
            f"Retrieval needs one vector for each text, so {self.head} does not fit it. Leave the head out.",
        )
        require(self.max_windows is self.pairs is None, "Retrieval takes no max_windows or pairs. Leave them out.")
        require_count("dimensions", 1 if self.dimensions is None else self.dimensions)
        require(isinstance(self.scale, int | float) and self.scale > 0, "scale must be a number above 0.")

    @classmethod
    def reading_options(cls) -> dict[str, Any]:
        """Labels are read, so that pairs which are marked as not matching are never learnt as matches."""
        return {}

    def for_encoder(self, encoder: BertEncoder) -> Self:
        own = encoder.sentence_vectors or SentenceVectors()
        usual = own.prompts.get(own.default_prompt or "", "")
        for_passages = (own.prompts[name] for name in ("passage", "document", "corpus") if own.prompts.get(name))
        defaults: dict[str, Any] = {
            "dimensions": encoder.width,
            "query_prompt": own.prompts.get("query") or usual,
            "passage_prompt": next(for_passages, usual),
            "pools_prompt": own.pools_prompt,
        }
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return replace(super().for_encoder(encoder), **unset)

    @cached_property
    def sentence_vectors(self) -> SentenceVectors:
        """How texts are prompted and pooled. A lone text is a query."""
        passage = self.passage_prompt or ""
        prompts = {"query": self.query_prompt or "", "passage": passage, "document": passage}
        plain = SentenceVectors.of(self.head.pooling)
        return replace(plain, prompts=prompts, default_prompt="query", pools_prompt=self.pools_prompt is not False)

    @property
    def outputs(self) -> int:
        return self.dimensions or 0

    @property
    def encodes_texts_apart(self) -> bool:
        return True

    def fit(self, examples: Sequence[Example]) -> Self:
        return self

    def check(self, example: Example, use: Use) -> None:
        if use != "predict":
            require(
                example.is_pair, "it is a single text. Name the queries with text=, and the passages with text_pair=."
            )
            require(
                all(map(str.strip, example.texts)), "its query or its passage is empty. Fill it in, or delete the row."
            )
            self.target(example.label)

    def target(self, label: Any) -> list[str]:
        """The hard negatives. A question's answers are none."""
        parts = [] if label is None else label
        if not isinstance(parts, list | tuple) or not all(isinstance(part, str | Mapping) for part in parts):
            raise InputError(
                f"it has the label {quoted(label)}, but retrieval takes every pair as a match. Keep only the matches, "
                "and read them with label=False. Hard negatives go in a column named 'negative', or a list as label."
            )
        return [part for part in parts if isinstance(part, str) and part.strip()]

    def expand(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[Example]:
        return [_Scored(e.text, e.text_pair, e.label, e.id, origin=e.origin) for e in examples]

    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer, *, labelled: bool) -> list[Encoded]:
        queries = self._tokens([example.text for example in examples], tokenizer, "query")
        texts = [example.text_pair for example in examples if example.text_pair is not None]
        texts += [text for example in examples for text in self.target(example.label)] if labelled else []
        passages = self._tokens(texts, tokenizer, "passage")
        if labelled:
            return self._training_rows(examples, queries, passages)
        return [
            Encoded((queries[e.text], *(passages[text] for text in e.texts[1:])), context=isinstance(e, _Scored) and e)
            for e in examples
        ]

    def loss_of(self, outputs: Tensor, encoded: Sequence[Encoded]) -> Tensor:
        """Each distinct passage is one candidate. A query's other passages are not its negatives."""
        from extrabert.model.hardware import to_device

        query_rows, candidate_rows, wanted = list[int](), list[int](), list[int]()
        column_of, start = dict[bytes, int](), 0
        for item in encoded:
            query_rows += range(start, start + item.count)
            for row, tokens in enumerate(item.sequences[item.count :], start + item.count):
                if column_of.setdefault(_key(tokens), len(column_of)) == len(candidate_rows):
                    candidate_rows.append(row)
            wanted += [column_of[_key(item.sequences[item.count])]] * item.count
            start += len(item.sequences)
        is_hidden = np.zeros((len(query_rows), len(candidate_rows)), np.bool_)
        for row, matches in enumerate(matches for item in encoded for matches in item.context):
            is_hidden[row, [column_of[key] for key in matches & column_of.keys()]] = True
        is_hidden[np.arange(len(wanted)), wanted] = False

        queries, candidates = (
            self.served(outputs[to_device(rows, outputs.device)]) for rows in (query_rows, candidate_rows)
        )
        scores = (self.scale * queries @ candidates.T).masked_fill(to_device(is_hidden, outputs.device), -torch.inf)
        return self.loss(scores, to_device(wanted, outputs.device))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """From each query's scaled cosines with the candidates, and its own passage's place among them."""
        return functional.cross_entropy(outputs, targets, reduction="sum")

    def decode(self, outputs: Tensor, encoded: Sequence[Encoded]) -> list[Any]:
        vectors, answers = iter(normalised(on_host(outputs))), list[Any]()
        for item in encoded:
            query, *passage = (next(vectors) for _ in item.sequences)
            if item.context:
                answers.append(Match(item.context.text, item.context.text_pair, query, passage[0]))
            else:
                answers.append(float(query @ passage[0]) if passage else query.tolist())
        return answers

    def score(self, predictions: Sequence[Match], labels: Sequence[Any]) -> dict[str, float]:
        """A tie counts against the query. Its other passages do not."""
        passages = {match.passage: match.passage_vector for match in predictions}
        column_of, candidates = {text: at for at, text in enumerate(passages)}, np.array(list(passages.values()))
        columns_of = defaultdict[str, set[int]](set)
        for match in predictions:
            columns_of[match.query].add(column_of[match.passage])
        ranks = []
        for matches in chunked(predictions, _QUERIES_RANKED_AT_ONCE):
            for match, scores in zip(matches, np.array([m.query_vector for m in matches]) @ candidates.T, strict=True):
                is_ahead = ~(scores < scores[column_of[match.passage]])
                ranks.append(1 + is_ahead.sum() - is_ahead[list(columns_of[match.query])].sum())
        found = np.array(ranks)
        return dict(
            zip(self.higher_is_better, map(float, np.mean([found == 1, found <= 10, 1 / found], 1)), strict=True)
        )

    def served(self, outputs: Tensor) -> Tensor:
        return functional.normalize(outputs, dim=-1)

    def serving_notes(self) -> dict[str, Any]:
        return {"query_prompt": self.query_prompt, "passage_prompt": self.passage_prompt}

    def describe(self) -> str:
        return "retrieval of a query's passage"

    def baseline_answers(self, train: Sequence[Example], dev: Sequence[Example]) -> list[Any]:
        """Keyword search: TF-IDF over hashed words."""
        words = {text: Counter(re.findall(r"\w+", text.lower())) for example in dev for text in example.texts}
        in_texts = Counter(word for counts in words.values() for word in counts)
        vectors = np.zeros((len(words), _BASELINE_DIMENSIONS), np.float32)
        for vector, counts in zip(vectors, words.values(), strict=True):
            for word, count in counts.items():
                sign, place = divmod(zlib.crc32(word.encode()) % (2 * len(vector)), len(vector))
                vector[place] += (1 - 2 * sign) * (1 + np.log(count)) * np.log(len(words) / in_texts[word])
        vector_of = dict(zip(words, normalised(vectors), strict=True))
        return [
            Match(query, passage, vector_of[query], vector_of[passage]) for query, passage in (e.texts for e in dev)
        ]

    def _tokens(self, texts: Sequence[str], tokenizer: Tokenizer, prompt_name: str) -> dict[str, Tokens]:
        distinct = list(dict.fromkeys(texts))
        return dict(zip(distinct, self.sentence_vectors.tokenize(distinct, tokenizer, prompt_name), strict=True))

    def _training_rows(
        self, examples: Sequence[Example], queries: Mapping[str, Tokens], passages: Mapping[str, Tokens]
    ) -> list[Encoded]:
        """A row has `count` queries, their passage, and their hard negatives. Its context is each query's passages."""
        matches, by_passage = defaultdict[bytes, set[bytes]](set), defaultdict[bytes, list[Example]](list)
        for example in examples:
            passage = _key(passages[example.texts[1]])
            matches[_key(queries[example.text])].add(passage)
            by_passage[passage].append(example)
        rows = []
        for group in by_passage.values():
            count = -(-len(group) // _QUERIES_IN_A_ROW)
            for pairs in (group[start::count] for start in range(count)):
                own = [queries[pair.text] for pair in pairs]
                texts = dict.fromkeys([pairs[0].texts[1], *(text for e in pairs for text in self.target(e.label))])
                context = [matches[_key(tokens)] for tokens in own]
                rows.append(Encoded((*own, *map(passages.__getitem__, texts)), count=len(own), context=context))
        return rows


def _key(tokens: Tokens) -> bytes:
    """Texts that the encoder cannot tell apart are the same passage."""
    return tokens.ids.tobytes()
