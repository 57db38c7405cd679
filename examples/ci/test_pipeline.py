import pytest
from distributed import Client
from pipeline import highest_median


@pytest.fixture
def client():
    with Client(n_workers=1, threads_per_worker=2, memory_limit="1GB", dashboard_address=None) as client:
        yield client


@pytest.mark.ballast(peak_memory="600MB", spill=0)
def test_highest_median(client):
    assert 0.5 < highest_median(1_000_000).compute() < 1
