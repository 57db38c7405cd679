"""``%%ballast``, which records a notebook's cell."""

from __future__ import annotations

import argparse
import ast
import shlex
from typing import Any, NoReturn

from distributed import default_client
from IPython.core.error import UsageError
from IPython.display import display

from dask_ballast.clusters.recording import record
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import DEFAULT_STORE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; {' '.join(self.format_usage().split())}")


_PARSER = _Parser("%%%%ballast", add_help=False)
_PARSER.add_argument("given", nargs="?", metavar="STRATEGY")
_PARSER.add_argument("--strategy", default="dask", help=argparse.SUPPRESS)
_PARSER.add_argument("--name")
_PARSER.add_argument("--store", default=DEFAULT_STORE)
_PARSER.add_argument("--profile")


def register(shell: Any) -> None:
    def ballast(line: str, cell: str) -> Any:
        """Record the cell on the current client, and show its summary. The run is left in ``ballast_run``.

        %%ballast [STRATEGY] [--name NAME] [--store FOLDER] [--profile RUN]

        STRATEGY is a name, or a variable that holds a ``Strategy``.
        """
        options = vars(_PARSER.parse_args(shlex.split(line)))
        options["strategy"] = options.pop("given") or options["strategy"]
        if isinstance(own := shell.user_ns.get(options["strategy"]), Strategy):
            options["strategy"] = own
        try:
            client = default_client()
        except ValueError:
            raise UsageError("%%ballast needs a Dask client; make one in an earlier cell") from None
        run = None
        try:
            with record(client, **options) as run:
                return _execute(shell, cell)
        except BallastError as error:
            raise UsageError(str(error)) from None
        finally:
            if run:
                shell.user_ns["ballast_run"] = run
                display(run.explain())  # type: ignore[no-untyped-call]

    shell.register_magic_function(ballast, "cell", "ballast")


def _execute(shell: Any, cell: str) -> Any:
    """Run the cell and return its last expression. A comment replaces the magic's line, to keep line numbers."""
    source = "# %%ballast\n" + shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count)
    tree, namespaces = ast.parse(source, file), (shell.user_global_ns, shell.user_ns)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, file, "exec", dont_inherit=True), *namespaces)
    if isinstance(last, ast.Expr):
        return eval(compile(ast.Expression(last.value), file, "eval", dont_inherit=True), *namespaces)
    return None
