"""Which encoder suits the data, and whether one that the user named can read it."""

import re
from collections.abc import Mapping, Sequence

from extrabert.auto.plan import Plan
from extrabert.data import Example
from extrabert.tasks import NextSentence, Tagging
from extrabert.tokenization import Tokenizer

BERT = "google-bert/bert-base-uncased"
CASED_BERT = "google-bert/bert-base-cased"
MULTILINGUAL_BERT = "google-bert/bert-base-multilingual-cased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS_SAMPLED, _CHARACTERS_SAMPLED = 500, 500
# Common in English, and in no other language that is written with these letters.
_ENGLISH_WORDS = re.compile(
    "the|and|that|this|with|you|your|have|has|are|what|how|why|when|where|who|which|from|not|it|its|my|they|there|"
    "their|be|been|can|could|would|should|about|but|if|at|out|up|get|just|please|she|his|him|were|does|did|than"
)
_OTHER_WORDS = re.compile(
    "und|nicht|ist|ich|das|mein|les|des|est|une|pas|je|que|los|las|por|para|una|che|di|il|non|het|een|niet|och|att|"
    "ikke|yang|tidak|nie|jest|uma"
)
_LETTERS = re.compile(r"[^\W\d_]+")
# One such character says about as much as three letters do.
_SYLLABLES = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_MAX_UNKNOWN_SHARE = 0.02
# English takes about 0.25 in an English vocabulary, and German about 0.4.
_MAX_TOKENS_FOR_A_LETTER = 0.35
_SMALLEST_MULTILINGUAL_VOCABULARY = 100_000


def default_encoder(plan: Plan) -> str:
    """The machine plays no part, so that the same data gives the same model anywhere."""
    name, reason = _choose(plan) if plan.is_current else (BERT, "the run began with it")
    plan.notes.append(f"The encoder is {name}, because {reason}.")
    return name


def _choose(plan: Plan) -> tuple[str, str]:
    samples = {name: sample(splits.train) for name, splits in plan.given.items()}
    reads_tokens = any(task.reads != "text" or isinstance(task, NextSentence) for task in plan.tasks.values())
    if foreign := [name for name, texts in samples.items() if not is_english(texts)]:
        reason = f"the texts of {foreign[0]!r} are not plainly English"
        return (MULTILINGUAL_BERT if reads_tokens else MULTILINGUAL_MINILM), reason
    tagged = [text for name, task in plan.tasks.items() if isinstance(task, Tagging) for text in samples[name]]
    if sum(text[1:] != text[1:].lower() for text in tagged) > len(tagged) / 5:
        return CASED_BERT, "capital letters help to tag English words"
    if reads_tokens:
        return BERT, "a task reads single tokens of English texts"
    if plan.has_few_rows:
        return MPNET, "the texts are English, and few enough for a large sentence encoder"
    return MINILM, "the texts are English, and enough for a small, quick sentence encoder"


def reading_problems(tokenizer: Tokenizer, data: Mapping[str, Sequence[Example]]) -> list[str]:
    """A warning for each task whose texts the vocabulary loses, or only spells out."""
    problems = []
    for name, examples in data.items():
        texts = sample(examples)
        ids = [id for located in tokenizer.locate(texts) for id in located.ids.tolist()]
        unknown = {id for token, id in tokenizer.special_tokens.items() if "unk" in token.lower()}
        share = sum(id in unknown for id in ids) / max(1, len(ids))
        advice = f"Choose an encoder for their language, such as {MULTILINGUAL_MINILM}, or name none."
        if share > _MAX_UNKNOWN_SHARE:
            problems.append(f"{name}: the encoder does not know {share:.0%} of the texts' tokens. {advice}")
        elif not is_english(texts) and _spells_out(tokenizer, texts):
            problems.append(
                f"{name}: the texts are not English, and the encoder breaks their words into bits. {advice}"
            )
    return problems


def sample(examples: Sequence[Example]) -> list[str]:
    step = max(1, len(examples) // _TEXTS_SAMPLED)
    return [" ".join(examples[at].texts)[:_CHARACTERS_SAMPLED] for at in range(0, len(examples), step)]


def is_english(texts: Sequence[str]) -> bool:
    """Keywords without sentences do not count as English. A multilingual encoder reads those well too."""
    rows = [_LETTERS.findall(text.lower()) for text in texts]
    words = [word for row in rows for word in row]
    in_other_letters = sum(len(word) for word in words if not word.isascii())
    # These show a minority of texts in another language, which the shares of words would hide.
    foreign = [
        row for row in rows if any(map(_OTHER_WORDS.fullmatch, row)) and not any(map(_ENGLISH_WORDS.fullmatch, row))
    ]
    return (
        sum(bool(_ENGLISH_WORDS.fullmatch(word)) for word in words) >= 0.05 * len(words)
        and in_other_letters <= 0.03 * sum(map(len, words))
        and len(foreign) <= 0.05 * len(rows)
    )


def _spells_out(tokenizer: Tokenizer, texts: Sequence[str]) -> bool:
    words = " ".join(word for text in texts for word in _LETTERS.findall(text))
    letters = len(words) - words.count(" ") + 2 * len(_SYLLABLES.findall(words))
    is_for_one_language = tokenizer.vocab_size < _SMALLEST_MULTILINGUAL_VOCABULARY
    return is_for_one_language and len(tokenizer.locate([words])[0]) > _MAX_TOKENS_FOR_A_LETTER * letters
