"""The pytest plugin: the ``ballast`` marker and the ``ballast_check`` fixture check a test against budgets.

It is a separate package, so that pytest does not import Dask for test runs that do not use it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ballast")
    group.addoption("--ballast-store", metavar="FOLDER", help="keep the runs of Ballast's checks there")
    group.addoption("--ballast-baseline", metavar="FOLDER", help="hold each check against its last run in this store")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ballast(**budgets): record the test's Dask client, and check as Run.check does")


@pytest.fixture
def ballast_check(request: pytest.FixtureRequest) -> Callable[..., AbstractContextManager[Any]]:
    """``with ballast_check(client, peak_memory="1GB") as run:`` records the block, and checks it at its end."""
    return partial(_checking, request.node)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    if not (marker := pyfuncitem.get_closest_marker("ballast")):
        return (yield)
    from distributed import Client

    clients = [value for value in pyfuncitem.funcargs.values() if isinstance(value, Client)]
    if not clients:
        pytest.fail("the ballast marker needs a fixture that gives a Dask client; or use ballast_check", pytrace=False)
    with _checking(pyfuncitem, clients[0], *marker.args, **marker.kwargs):
        return (yield)


_BLOCKS = pytest.StashKey[int]()


@contextmanager
def _checking(test: pytest.Item, client: Any, strategy: Any = "dask", **budgets: Any) -> Iterator[Any]:
    __tracebackhide__ = True
    import dask_ballast as ballast

    number = test.stash[_BLOCKS] = test.stash.get(_BLOCKS, 0) + 1
    # Not the node id, whose root directory depends on the paths on the command line.
    file = Path(os.path.relpath(test.path, test.config.invocation_params.dir)).as_posix()
    name = f"{file}::{test.nodeid.partition('::')[2]}" + f" #{number}" * (number > 1)
    store, baseline = (test.config.getoption(f"ballast_{option}") for option in ("store", "baseline"))
    if not store:
        test.addfinalizer((folder := TemporaryDirectory(prefix="ballast-")).cleanup)
        store = folder.name
    with ballast.record(client, strategy, store=Path(test.config.invocation_params.dir, store), name=name) as run:
        yield run
    try:
        if baseline and "baseline" not in budgets:
            runs = (earlier := ballast.open_store(Path(test.config.invocation_params.dir, baseline))).runs
            runs = runs[(runs["experiment"] == name) & (runs["status"] == "ok") & (runs["run_id"] != run.run_id)]
            if len(runs):
                budgets["baseline"] = earlier.run(runs["run_id"].iloc[-1])
            else:
                test.warn(pytest.PytestWarning(f"{baseline} has no run of this test, so it was not compared"))
        budgets.setdefault("deaths", 0)
        run.check(**budgets)
    except (AssertionError, ballast.BallastError) as error:
        failure = str(error)
    else:
        return
    pytest.fail(failure, pytrace=False)
