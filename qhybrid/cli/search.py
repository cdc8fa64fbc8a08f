"""The `qhybrid search` command."""

from pathlib import Path
from typing import Any

import click

from qhybrid.cli.options import (
    PATH,
    json_option,
    resolve_worker_count,
    scheduler_option,
    workers_option,
)
from qhybrid.cli.settings import add_recipe_options, merge_settings
from qhybrid.cli.startup import pause_gc_for_imports
from qhybrid.errors import QhybridError
from qhybrid.recipe import SearchRecipe

_EXAMPLES = """\b
Examples:
  qhybrid search --dataset mnist --classes 0,5 --train-size 1000 --trials 100
  qhybrid search --dataset fashion-mnist --train-size 1500 --target fake_fez --out runs/cheap
  qhybrid train --model hqcc --dataset fashion-mnist --circuit runs/cheap/best.qasm
"""


@click.command("search", epilog=_EXAMPLES)
@click.option(
    "--out",
    type=PATH,
    help="The search directory. Default: one under ./runs, named after the settings.",
)
@workers_option
@scheduler_option
@json_option
@add_recipe_options(SearchRecipe)
def run_command(
    recipe: Path | None,
    out: Path | None,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Search for HQCC's quantum filter, by validation loss.

    RECIPE is a TOML file with the same settings as the options, which override it. Repeat the
    command to resume an interrupted search, or increase --trials to extend a search.
    """
    settings = merge_settings(recipe, options, SearchRecipe)
    workers = resolve_worker_count(workers, scheduler)

    with pause_gc_for_imports():
        from qhybrid.cli.output import print_result
        from qhybrid.cli.search_reporter import (
            SearchReporter,
            build_search_json,
            format_search_summary,
        )
        from qhybrid.search import search

    with SearchReporter() as reporter:
        try:
            result = search(
                out,
                workers=workers,
                scheduler=scheduler,
                observer=reporter,
                **settings,
            )
        except KeyboardInterrupt:
            raise QhybridError(
                "Interrupted. Finished trials are saved: run the same command to resume."
            ) from None
    print_result(as_json, build_search_json(result), format_search_summary(result))
