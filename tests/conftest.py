import gc
import logging
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Scheduler, SpecCluster
from hypothesis import settings
from support import cluster_client

DATA = Path(os.environ.get("BALLAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that starts a cluster, Python or a browser")


def pytest_collection_finish(session):
    """Not sooner, since xdist starts Pythons of its own."""
    if not session.config.getoption("quick"):
        return

    def skip(*args, **kwargs):
        pytest.skip("--quick starts no cluster")

    def refuse(*args, **kwargs):
        raise RuntimeError("--quick starts no scheduler; use support.cluster_client, which skips")

    def skip_python(event, arguments):
        if event == "subprocess.Popen" and sys.executable in arguments[1]:
            pytest.skip("--quick starts no other Python")

    SpecCluster.__init__, Scheduler.start_unsafe = skip, refuse
    sys.addaudithook(skip_python)


def pytest_collection_modifyitems(config, items):
    gc.freeze()  # all that the tests have imported
    for item in items:
        if config.getoption("quick") and "browser" in item.fixturenames:
            item.add_marker(pytest.mark.skip("--quick starts no browser"))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"no public data in {DATA}; set BALLAST_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def edge_file(tmp_path_factory):
    """Finds a public graph by its path in the data. Where it is absent, a skewed graph is generated in its place."""

    def find(name):
        if (DATA / name).exists():
            return DATA / name
        chance, path = np.random.default_rng(0), tmp_path_factory.mktemp("graph") / "edges.txt"
        ends = chance.permutation(5000)[(5000 * chance.random((100_000, 2)) ** 2).astype(int)]
        np.savetxt(path, np.unique(ends, axis=0), "%d")
        return path

    return find


@pytest.fixture(scope="module")
def unequal():
    """A client of two small and two large workers, with the scheduler's validation on."""
    with cluster_client(["400MB", "400MB", "1600MB", "1600MB"]) as client:
        yield client


@pytest.fixture(autouse=True)
def no_broken_transitions(caplog):
    """Dask logs a failed validation or a failed plugin hook and goes on, so the log is the only witness."""
    caplog.set_level(logging.INFO, logger="dask_ballast")
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    loggers = [logging.getLogger(name) for name in ("distributed.scheduler", "distributed.broker", "dask_ballast")]
    for logger in loggers:
        logger.addHandler(handler)
    yield
    for logger in loggers:
        logger.removeHandler(handler)
    alarms = ("Error transitioning", "Plugin failed", " failed in ")
    assert not [record.getMessage() for record in records if any(alarm in str(record.msg) for alarm in alarms)]
