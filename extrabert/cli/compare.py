"""`extrabert compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from extrabert.cli import console
from extrabert.cli.train import job_arguments, job_options
from extrabert.errors import quote_list, require


@click.command()
@click.option("--out", metavar="FOLDER", help="For the page and the finished runs.  [default: comparison]")
@click.option("--strategy", "ways", multiple=True, metavar="NAME", help="Such as sum, or pcgrad:TASK.  [default: sum]")
@click.option("--seeds", type=int, default=3, show_default=True, help="How many times to repeat each run.")
@job_options
def compare(files: tuple[str, ...], ways: tuple[str, ...], seeds: int, as_json: bool, **options: Any) -> None:
    """Find out whether training the tasks together helps each of them.

    It takes the files, or the TOML file, that `train` takes. It trains all tasks together and each alone, on the same
    examples, and says which gains and losses are larger than the noise.

    \b
      extrabert compare tickets.csv ratings.csv --strategy sum --strategy pcgrad:tickets
    """
    # A job's own `out` and `overwrite` are about its model.
    own_folder = {"out": options["out"] or "comparison", "overwrite": bool(options["overwrite"])}
    arguments = job_arguments(files, options, {}, own_folder)

    from extrabert import distributed
    from extrabert.cli.job import build
    from extrabert.comparison import compare as run_comparison
    from extrabert.gradients import STRATEGIES

    own = arguments.pop("strategy", None)
    strategies = {"together": own} if own and not ways else {}
    for way in ways:
        name, _, main = way.partition(":")
        strategies[way] = build(STRATEGIES, {"name": name} | ({"main": main} if main else {}))
    unusable = [key for key in ("minutes", "frozen", "callbacks") if arguments.pop(key, None)]
    require(not unusable, f"A comparison takes no {quote_list(unusable)}. Leave that out of the TOML file.")
    with console.resumable():
        comparison = run_comparison(strategies=strategies or None, seeds=seeds, **arguments)
    if distributed.is_main():
        rows = {"results": comparison.results, "overall": comparison.overall()}
        content = {key: list(map(asdict, part)) for key, part in rows.items()} | {"seconds": comparison.seconds}
        console.show(as_json, content, f"{comparison}\nOpen {Path(arguments['out']) / 'comparison.html'} for a plot.")
