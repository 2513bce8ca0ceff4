"""SQuAD's nested JSON, as the hub lays it out: a row for each question."""

from collections.abc import Iterator
from typing import Any

from extrabert.errors import InputError


def is_squad(document: Any) -> bool:
    match document:
        case {"data": [{"paragraphs": _}, *_]} | [{"paragraphs": [{"qas": _}, *_]}, *_]:
            return True
    return False


def questions_of(name: str, document: Any) -> Iterator[dict[str, Any]]:
    for number, article in enumerate(document["data"] if isinstance(document, dict) else document, 1):
        try:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    yield {
                        "id": question.get("id"),
                        "question": question["question"],
                        "context": paragraph["context"],
                        "answers": [] if question.get("is_impossible") is True else question.get("answers"),
                    } | {key: value for key, value in question.items() if key == "is_impossible"}
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{name}, article {number}: not in SQuAD's layout ({error}). "
                'Give "paragraphs", each with a "context" and "qas", and each of those with a "question".'
            ) from error
