"""Tasks and heads as JSON: a registered name and the fields. Reading looks names up, and never imports."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from extrabert.errors import InputError, quoted, require
from extrabert.heads import HEADS
from extrabert.registry import Registry
from extrabert.tasks import TASKS

_REGISTRIES: dict[str, Registry[Any]] = {"$task": TASKS, "$head": HEADS}


def to_json(value: Any) -> Any:
    """Keys that start with `$` mark what JSON has no form for, so that every field comes back as the type it was."""
    for mark, registry in _REGISTRIES.items():
        if isinstance(value, registry.base):
            return {
                mark: registry.name_of(value, saved=True),
                **{name: to_json(part) for name, part in _fields(value).items()},
            }
    match value:
        case np.generic():
            return to_json(value.item())
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [to_json(part) for part in value]
        case tuple():
            return {"$tuple": to_json(list(value))}
        case dict():
            return {"$dict": [to_json(list(item)) for item in value.items()]}
    raise InputError(
        f"The field value {quoted(value)} cannot be saved. "
        "Fields of tasks and heads may hold numbers, strings, None, heads, and lists, tuples and dicts of those."
    )


def from_json(stored: Any) -> Any:
    match stored:
        case list():
            return [from_json(part) for part in stored]
        case {"$float": text}:
            return float(text)
        case {"$tuple": parts}:
            return tuple(from_json(parts))
        case {"$dict": items}:
            return dict(from_json(items))
        case dict():
            mark = "$task" if "$task" in stored else "$head"
            cls = _REGISTRIES[mark].find(stored[mark], saved=True)
            arguments = {name: from_json(part) for name, part in stored.items() if name != mark}
            try:
                return cls(**arguments)
            except TypeError as error:
                raise InputError(
                    f"The saved {stored[mark]!r} does not fit the class now registered under that name ({error}). "
                    "Import the version of the class that it was saved with."
                ) from error
    return stored


def _fields(recipe: Any) -> dict[str, Any]:
    cls = type(recipe)
    require(
        "__init__" not in vars(cls) or "__dataclass_fields__" in vars(cls),
        f"{cls.__name__}'s arguments could not be saved. Make them fields of a @dataclass(frozen=True).",
    )
    return {field.name: getattr(recipe, field.name) for field in fields(recipe) if field.init}
