"""What the subcommands share: options, printing, and errors without tracebacks."""

import ast
import io
import json
import logging
import os
import re
import shlex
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
    r"|device|precision|backend|student|accuracy|own_layers|task|split)="
)
_ADVICE = {
    "first import the module that": "give --import the module that",
    " By default, read_tasks divides them by it.": "",
    "split=False": "--no-split",
    "label=False": "--no-label",
    "of its own, use read_tasks.": "of its own, give each a --label.",
    "use format='lines'": "use --lines",
    "load it with eb.MultiTaskModel.from_pretrained": "use --add-to",
}
_SEVERAL_LABELS = re.compile(r"use read_tasks with label=(\[.*\])\.")
_ARGUMENTS = "extrabert.arguments"


class _WithFlags(StderrHandler):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(record.getMessage())


class Commands(click.Group):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta[_ARGUMENTS] = list(args)
        return super().parse_args(context, args)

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
    if found := _SEVERAL_LABELS.search(message):
        command = _command_for(ast.literal_eval(found[1]))
        before, after = with_flags(message[: found.start()]), with_flags(message[found.end() :].lstrip())
        return f"{before}run:\n  {command}\n{after}".rstrip()
    for in_python, as_flag in _ADVICE.items():
        message = message.replace(in_python, as_flag)
    flagged = _KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')}=", message)
    return re.sub(r"(--[a-z-]+)=(?:True|(?=[ ,.]))", r"\1", flagged)


def _command_for(labels: Sequence[str]) -> str:
    """The user's own command, or else `extrabert train`, with a --label for each column."""
    context = click.get_current_context(silent=True)
    typed = context.meta.get(_ARGUMENTS, []) if context else []
    if typed[:1] == ["inspect"]:
        typed = ["train", *(argument for argument in typed[1:] if argument != "--json")]
    # NAME=COLUMN keeps a column's own "=" or leading dash from being misread.
    values = (f"{re.sub('[-=]', '_', name)}={name}" if "=" in name or name.startswith("-") else name for name in labels)
    return shlex.join(["extrabert", *typed, *(part for value in values for part in ("--label", value))])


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


def _texts(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> Any:
    columns = list(map(_column, values))
    return columns if len(columns) > 1 else next(iter(columns), None)


def _labels(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> Any:
    """One plain column, or a dict from each task's name to its column or its list of 0/1 columns."""
    if len(values) < 2 and not any("=" in value for value in values):
        return _column(values[0]) if values else None
    from extrabert.data import reader

    by_task: dict[str, Any] = {}
    for value in values:
        name, equals, listed = value.partition("=")
        columns = list(map(_column, _names(listed))) if equals else [_column(value)]
        name = name.strip() if equals else reader.task_name(columns[0])
        if not name or name in by_task:
            raise click.BadParameter(f"{value!r} is given twice, or has no name. Give each task once, as NAME=COLUMN.")
        by_task[name] = columns if len(columns) > 1 else columns[0]
    return by_task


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
    chosen = {name: value for name, value in options.items() if value is not None and value != ()}
    turned_off = {name: False for name in ("split", "label") if chosen.pop(f"no_{name}", False)}
    return chosen | turned_off


def hardware(options: dict[str, Any]) -> dict[str, Any]:
    return given({name: options.get(name) for name in ("device", "precision")})


def load_model(name: str, options: dict[str, Any]) -> Any:
    """A saved or exported model, to predict with. An export does not import torch."""
    from extrabert.serving.runtime import ExportedModel, engines
    from extrabert.serving.runtime.manifest import is_only_an_export

    chosen = given({key: options.pop(key, None) for key in ("backend", "device", "precision")})
    if is_only_an_export(name):
        engines.require_supported(chosen.get("backend", "onnx"), "auto", chosen.pop("device", "auto"))
        return ExportedModel.from_pretrained(name, **chosen)
    from extrabert.multitask import MultiTaskModel

    return MultiTaskModel.from_pretrained(name, **chosen)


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
backend_option = click.option(
    "--backend",
    type=click.Choice(["torch", "onnx", "openvino"]),
    help="What runs the model.  [default: torch, or onnx for an export]",
)
text_options = together(
    click.option(
        "--text",
        multiple=True,
        callback=_texts,
        metavar="COLUMN",
        help="The texts: a name, or a position from 0. Repeat it to join columns.",
    ),
    file_option("--text-pair", type=_column, metavar="COLUMN", help="The second text of each pair."),
    file_option("--encoding", help="For a file not in Unicode or a Windows code page, or a pipe not in UTF-8."),
    file_option("--sheet", help="The sheet of a workbook that has several."),
    file_option("--format", help="conll, conllu, documents or lines, for a text file that does not show it."),
)
label_options = together(
    click.option(
        "--label",
        multiple=True,
        callback=_labels,
        metavar="COLUMN",
        help="The labels. Repeat it for a task for each column. NAME=A,B,C makes one task of 0/1 columns.",
    ),
    click.option("--no-label", is_flag=True, default=None, help="Read no labels, as for pairs that all match."),
    file_option("--split", type=_column, metavar="COLUMN", help="It says train, dev or test.  [default: detected]"),
    click.option("--no-split", is_flag=True, default=None, help="Take all rows, whatever such a column says."),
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
