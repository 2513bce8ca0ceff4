"""The `extrabert` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import click

from extrabert.cli.audit import audit
from extrabert.cli.compare import compare
from extrabert.cli.console import Commands
from extrabert.cli.demo import demo
from extrabert.cli.distil import distil
from extrabert.cli.evaluate import evaluate
from extrabert.cli.export import export
from extrabert.cli.inspect import inspect
from extrabert.cli.predict import predict
from extrabert.cli.serve import serve
from extrabert.cli.train import train
from extrabert.version import __version__


@click.group(
    "extrabert",
    cls=Commands,
    commands=[train, predict, evaluate, compare, audit, distil, export, serve, inspect, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Train one BERT encoder on many tasks at once, from plain labelled files.

    \b
      extrabert train tickets.csv ratings.xlsx --out model
      extrabert predict model new.csv --out answers.csv

    The exit status is 0 on success, 1 for bad input or a failed run, 2 for wrong usage and 130 after Ctrl-C.
    """
