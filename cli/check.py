"""``ballast check``: checks a stored run against budgets or a baseline."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import json_option, print_json, printable, store_option


@click.command()
@click.argument("run", default="latest")
@click.option("--peak-memory", metavar="SIZE", help="The most that one worker may take, such as 2GB.")
@click.option("--task-memory", metavar="SIZE", help="The most that one task may need.")
@click.option("--seconds", metavar="TIME", help="The longest that the run may take, such as 90 or 2m.")
@click.option("--deaths", metavar="COUNT", help="The most workers that may die.")
@click.option("--spill", metavar="SIZE", help="The most that may be written by spilling.")
@click.option("--overflow", metavar="SIZE", help="The most that one worker may overflow.")
@click.option("--traffic", metavar="SIZE", help="The most that workers may send each other.")
@click.option("--baseline", metavar="PATH", help="A run's file, or a store whose last run of this experiment counts.")
@click.option("--figure", "figures", multiple=True, help="To hold against it.  [default: task-memory and deaths]")
@click.option("--tolerance", default="25%", show_default=True, help="The rise over the baseline that passes.")
@click.option("--markdown", is_flag=True, help="Print the text for a pull request.")
@store_option
@json_option
def check(
    run: str,
    baseline: str | None,
    figures: tuple[str, ...],
    tolerance: str,
    markdown: bool,
    store: Path,
    as_json: bool,
    **budgets: str | None,
) -> int:
    """Hold a run against budgets or a baseline, and exit with 1 if it fails."""
    from dask_ballast.analysis.runs import Run, checked
    from dask_ballast.analysis.stores import open_store

    if Path(run).is_file():
        found = Run(Path(run))
    else:
        opened = open_store(store)
        found = opened.run(opened.select(run)["run_id"].iloc[-1])
    result = checked(found, budgets, baseline, [name.replace("-", "_") for name in figures] or None, tolerance)
    if as_json:
        print_json({"run_id": result.run_id, "passed": not result.failures, "results": result.results})
    else:
        click.echo(printable(result.markdown() if markdown else str(result)))
    return int(bool(result.failures))
