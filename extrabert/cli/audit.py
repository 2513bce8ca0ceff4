"""`extrabert audit`."""

from pathlib import Path
from typing import Any

import click

from extrabert.cli import console
from extrabert.cli.train import job_arguments
from extrabert.errors import require

_ARGUMENTS = ("data", "encoder", "tasks", "seed", "device", "precision")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", help="For all of them: a .csv, .tsv, .xlsx, .parquet or .jsonl file.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--encoder", metavar="NAME", help="A hub name or a folder.  [default: suits the data]")
@click.option("--seed", type=int, help="[default: 0]")
@console.file_option("--kind", help="Overrule the guess for every file, as for train.")
@console.text_options
@console.label_options
@console.hardware_options
@console.import_option
@console.json_option
def audit(files: tuple[str, ...], out: str | None, overwrite: bool, as_json: bool, **options: Any) -> None:
    """Show the rows whose labels are probably wrong, worst first. It takes the files that train takes.

    \b
      extrabert audit tickets.csv --out suspects.xlsx
    """
    if out and Path(out).expanduser().exists():
        is_input = any(Path(file).exists() and Path(file).samefile(Path(out).expanduser()) for file in files)
        require(not is_input, f"{out} is the data itself. Choose another out=.")
        require(overwrite, f"{out} exists. Choose another out=, or overwrite=True.")
    arguments = job_arguments(files, options, {}, {})

    from extrabert import auditing

    found = auditing.audit(**{name: arguments[name] for name in _ARGUMENTS if name in arguments})
    ending = f"Wrote them all to {out}." if out else "To get them all as a table, give --out suspects.csv."
    console.show(as_json, {task: list(map(vars, rows)) for task, rows in found.items()}, f"{found}")
    if out:
        found.save(out, overwrite=overwrite)
    console.say(ending)
