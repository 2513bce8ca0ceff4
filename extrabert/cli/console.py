"""What the subcommands share: options, printing, and errors without tracebacks."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from extrabert.errors import ExtrabertError, printable
from extrabert.log import StderrHandler, showing_progress

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

FOR_ONE_FILE = "A flag holds for every file. To train with each file's own, use a TOML job: see extrabert train --help."

# The library's messages name its keyword arguments. Here the user has flags.
_KEYWORD = re.compile(
    r"(?<= )(text_pair|text|label_separator|labels|label|format|missing|decimal|encoding|sheet|out|overwrite|resume"
    r"|device|precision|task)="
)
_ADVICE = {
    "first import the module that": "give --import the module that",
    "use format='lines'": "use --lines",
    "load it with eb.MultiTaskModel.from_pretrained": "use --add-to",
}


class _WithFlags(StderrHandler):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(record.getMessage())


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # On Windows a pipe gets the locale's code page, which lacks most scripts.
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        context.with_resource(showing_progress(True, _WithFlags()))
        try:
            return super().invoke(context)
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message()), error.ctx) from error
        except BrokenPipeError:
            raise  # click ends quietly when `head` has had enough.
        except (ExtrabertError, OSError) as error:
            raise click.ClickException(printable(with_flags(str(error)))) from error
        except KeyboardInterrupt:
            say("Stopped.")
            context.exit(130)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("To carry on, run the same command with --resume.")
        raise


def with_flags(message: str) -> str:
    for in_python, as_flag in _ADVICE.items():
        message = message.replace(in_python, as_flag)
    flagged = _KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')}=", message)
    return re.sub(r"(--[a-z-]+)=(?:True|(?=[ ,.]))", r"\1", flagged)


def say(*lines: str) -> None:
    """Progress and notes go to standard error, so that standard output holds only the result."""
    for line in lines:
        click.echo(printable(line), err=True)


def show(as_json: bool, content: Any, text: str) -> None:
    click.echo(json.dumps(content, indent=2) if as_json else printable(text))


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def file_option(flag: str, **attributes: Any) -> Decorator:
    """An option for all of a command's files. Given twice, click would keep the last value in silence."""

    def only_value(context: click.Context, parameter: click.Parameter, values: Sequence[Any]) -> Any:
        if any(value != values[0] for value in values):
            raise click.UsageError(f"{flag} is given twice. {FOR_ONE_FILE}")
        return values[0] if values else None

    return click.option(flag, multiple=True, callback=only_value, **attributes)


def _column(value: str) -> str | int:
    return int(value) if value.isdecimal() else value


def _names(value: str) -> list[str]:
    return [name.strip() for name in value.split(",")]


def _import(context: click.Context, parameter: click.Parameter, modules: Sequence[str]) -> None:
    for module in modules:
        path = Path(module)
        folder, name = (path.parent, path.stem) if path.suffix == ".py" or "/" in module else (Path(), module)
        sys.path.insert(0, os.fspath(folder.absolute()))
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise click.BadParameter(f"{error}. Give a local or installed module, or a .py file.") from error


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def hardware(options: dict[str, Any]) -> dict[str, Any]:
    return given({name: options.get(name) for name in ("device", "precision")})


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
import_option = click.option(
    "--import",
    multiple=True,
    metavar="MODULE",
    callback=_import,
    expose_value=False,
    help="A module or .py file that registers your own heads, tasks or strategies.",
)
hardware_options = together(
    click.option("--device", help="auto (the default), cpu, cuda or cuda:N."),
    click.option("--precision", help="auto (the default), fp32, bf16, fp16 or, to predict on a CPU, int8."),
)
text_options = together(
    file_option("--text", type=_column, metavar="COLUMN", help="The texts: a name, or a position from 0."),
    file_option("--text-pair", type=_column, metavar="COLUMN", help="The second text of each pair."),
    file_option("--encoding", help="For a file not in Unicode or a Windows code page, or a pipe not in UTF-8."),
    file_option("--sheet", help="The sheet of a workbook that has several."),
    file_option("--format", help="conll, conllu, documents or lines, for a text file that does not show it."),
)
label_options = together(
    file_option("--label", type=_column, metavar="COLUMN", help="The labels: a name, or a position from 0."),
    file_option("--labels", type=_names, metavar="A,B...", help="All the labels. Numbers in a list index them."),
    file_option("--label-separator", metavar="CHARACTERS", help="They separate the labels in one cell."),
    click.option("--missing", multiple=True, metavar="LABEL", help="A label that means none, such as n/a."),
    file_option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where labels leave it open."),
)


def source_of(file: str) -> Any:
    return sys.stdin.buffer if file == "-" else file


def task_name(file: str) -> str:
    """`data/reviews.csv.gz` gives `reviews`."""
    return "input" if file == "-" else Path(Path(file).name.removesuffix(".gz")).stem
