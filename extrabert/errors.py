"""The errors that a user can fix. Each message names the cause and the remedy."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class ExtrabertError(Exception):
    """Base of every error that extrabert raises on purpose."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(ExtrabertError, ValueError):
    """An argument, an example or a file's content is wrong."""


class NotFoundError(ExtrabertError, FileNotFoundError):
    """A file, folder or hub repository is missing or out of reach."""


class DivergedError(ExtrabertError, ArithmeticError):
    """Training gives nothing but gradients that are not finite."""


def printable(text: str) -> str:
    """Escape control characters, so that a file's name or a user's text cannot control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def quote_list(values: Iterable[object], most: int = 20) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [quoted(value) for value in islice(values, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def quoted(value: object, most: int = 60) -> str:
    text = repr(value)
    return text if len(text) <= most else text[: most - 3] + "..."


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        raise InputError(f"Unknown {what} {quoted(value)}. Choose one of: {quote_list(choices)}.")


def require_count(what: str, value: object, least: int = 1) -> None:
    if not (hasattr(value, "__index__") and value.__index__() >= least):
        raise InputError(f"{what} must be a whole number of at least {least}, not {quoted(value)}.")


def require_rate(name: str, rate: float) -> None:
    require(0 <= rate < 1, f"{name} must be at least 0 and below 1, not {rate}.")


@contextmanager
def importing_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ImportError as error:
        from importlib.metadata import requires  # Slow to import.

        # By their own names, which works whether extrabert came from a wheel, a folder or git.
        marked = [line.partition(";") for line in requires("extrabert") or ()]
        packages = " ".join(f'"{package.strip()}"' for package, _, marker in marked if f"'{extra}'" in marker)
        raise ExtrabertError(f"This needs the {extra} extra. Run: pip install {packages}") from error
