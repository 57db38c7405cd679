import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import cluster_client

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("BALLAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public data in {folder}; set BALLAST_TEST_DATA")
    return folder.resolve()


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
