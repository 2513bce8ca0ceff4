"""Tasks and heads as JSON: a registered name and the fields. Reading looks names up, and never imports."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from extrabert.errors import InputError, quoted, require
from extrabert.heads import HEADS
from extrabert.registry import Registry, is_built_in
from extrabert.tasks import TASKS

_REGISTRIES: dict[str, Registry[Any]] = {"$task": TASKS, "$head": HEADS}
# Built-in classes are stored with a prefix, so that they never clash with a user's. The first release's have none.
_PREFIX = "extrabert."
_WITHOUT_PREFIX = {"task": ("classification", "regression"), "head": ("linear", "mlp", "siamese")}


def to_json(value: Any) -> Any:
    """Keys that start with `$` mark what JSON has no form for, so that every field comes back as the type it was."""
    for mark, registry in _REGISTRIES.items():
        if isinstance(value, registry.base):
            return {mark: _stored_name(registry, value)} | {key: to_json(part) for key, part in _fields(value).items()}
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
            cls = _stored_class(_REGISTRIES[mark], stored[mark])
            arguments = {name: from_json(part) for name, part in stored.items() if name != mark}
            try:
                return cls(**arguments)
            except TypeError as error:
                raise InputError(
                    f"The saved {stored[mark]!r} does not fit the class now registered under that name ({error}). "
                    "Import the version of the class that it was saved with."
                ) from error
    return stored


def _stored_name(registry: Registry[Any], recipe: Any) -> str:
    name = registry.name_of(recipe)
    if name in _WITHOUT_PREFIX[registry.kind]:
        require(is_built_in(type(recipe)), f"The {registry.kind} name {name!r} belongs to extrabert. Choose another.")
        return name
    return _PREFIX + name if is_built_in(type(recipe)) else name


def _stored_class(registry: Registry[Any], name: str) -> Any:
    ours = name.startswith(_PREFIX) or name in _WITHOUT_PREFIX[registry.kind]
    return registry.find(name.removeprefix(_PREFIX), registry.built_in if ours else registry.custom)


def _fields(recipe: Any) -> dict[str, Any]:
    cls = type(recipe)
    require(
        "__init__" not in vars(cls) or "__dataclass_fields__" in vars(cls),
        f"{cls.__name__}'s arguments could not be saved. Make them fields of a @dataclass(frozen=True).",
    )
    return {field.name: getattr(recipe, field.name) for field in fields(recipe) if field.init}
