"""The usual names of columns, and the hub's usual sets of them."""

import re
from typing import Any

from extrabert.data.cells import alphanumeric, normalise
from extrabert.data.labels import as_mark, looks_numeric
from extrabert.data.tables.literals import are_lists
from extrabert.data.tables.spans import hold_spans
from extrabert.data.tables.table import Table

TEXTS = "text|sentence|body|(review|comment|tweet|message)(text)?|content|utterance|document|description|question"
PAIRS = [
    *((stem + a, stem + b) for stem in ("sentence", "question", "text") for a, b in ("12", "ab")),
    ("text", "textpair"),
    ("text", "text2"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("query", "passage"),
    ("query", "positive"),
    ("anchor", "positive"),
]
WORDS = "words?|tokens?|form"
SENTENCE_IDS = "(sent|sentence|s|utterance|seq|sequence)(id|no|nr|num|number|idx|index)?"
PASSAGES = ("context", "passage")
NEGATIVES = r"(hard)?neg(ative)?(passage)?s?\d*"
SURE_LABELS = "label|goldlabel|target"
LABELS = "labels|class|category|sentiment|score|similarity|rating|stars|intent|topic|isduplicate"
IDS = "id|guid|uuid|pairid"
ID_ENDING = r"[\W_](id|no|nr|number|key|ref)\.?$"
ROW_NUMBERS = r"\d*|unnamed\d+|index|idx|indexlevel\d+|qid\d"
SPLITS = "(data|dataset|traintest)?(split|set|subset|partition|part)|dataset|datatype|fold|usage|mode|phase"
PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation", "eval"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def usual_roles(table: Table, label: int | None, *, labelled: bool) -> dict[str, str]:
    """The usual layouts for questions, entities and tags, unless the table has a plain label for each text."""
    name_of = {alphanumeric(name): name for name in table.header}
    lists = [alphanumeric(name) for at, name in enumerate(table.header) if are_lists(table.filled(at))]
    asked = [alphanumeric(table.header[label])] if label is not None and table.header else []
    if "question" in name_of and (passages := [name for name in PASSAGES if name in name_of]):
        texts = {"text": name_of["question"], "text_pair": name_of[passages[0]]}
        labels = asked or [name for name in ("label", "goldlabel", "target", "answers", "answer") if name in name_of]
        answers = table.filled(table.header.index(name_of[labels[0]])) if labels else []
        # Questions that are answered with yes or no are a classification.
        if labels and labels[0] in ("answers", "answer") and not are_yes_or_no(answers):
            return texts | {"label": name_of[labels[0]]}
        return {} if labelled else texts
    spans = [name for name in lists if hold_spans(table.filled(table.header.index(name_of[name])))]
    if len(spans) == 1 and not asked and not any(names_labels(name) for name in name_of if name not in spans):
        return {"label": name_of[spans[0]]} | ({"text": name_of["text"]} if "text" in name_of else {})
    if "cats" in name_of and "text" in name_of and not asked and not any(map(names_labels, name_of)):
        return {"text": name_of["text"], "label": name_of["cats"]}
    words = [name for name in ("tokens", "words") if name in lists]
    plain_labels = [name for name in asked or filter(names_labels, name_of) if name not in lists]
    tags = [name for name in (*asked, "nertags", "tags", "labels", "upos", "postags") if name in lists]
    if words and tags and not plain_labels:
        return {"text": name_of[words[0]], "label": name_of[tags[0]]}
    return {"text": name_of[words[0]]} if words and not any(re.fullmatch(TEXTS, name) for name in name_of) else {}


def holds_negatives(table: Table, at: int) -> bool:
    """A column of that name may also be a label, with 0 and 1 or with scores."""
    is_named = re.fullmatch(NEGATIVES, alphanumeric(table.name_of(at))) is not None
    cells = list(map(str, table.filled(at))) if is_named else []
    return is_named and not (cells and all(as_mark(cell) is not None or looks_numeric(cell) for cell in cells))


def are_yes_or_no(cells: list[Any]) -> bool:
    return bool(cells) and all(normalise(str(cell)) in ("yes", "no", "true", "false") for cell in cells)


def names_labels(name: str) -> bool:
    return re.fullmatch(f"{SURE_LABELS}|{LABELS}", alphanumeric(name)) is not None
