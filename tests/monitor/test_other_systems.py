"""Workers on which what only Linux has is taken away, as a stand-in for macOS and Windows."""

import numpy as np
import pytest
from oracles import assert_same, recommendations
from support import cluster_client, hold, run_sweep

import dask_ballast as ballast

ELSEWHERE = """
import ctypes, os, types
from dask_ballast.monitor import system

def load(name, *args, load=ctypes.CDLL, **options):
    if name is None:
        raise TypeError("argument of type 'NoneType' is not iterable")
    return load(name, *args, **options)

system.sys, ctypes.CDLL = types.SimpleNamespace(platform="win32"), load
for name in ("pread", "posix_fadvise", "fork", "wait4"):
    vars(os).pop(name, None)
"""


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    (preload := tmp_path_factory.mktemp("preload") / "elsewhere.py").write_text(ELSEWHERE)
    with cluster_client(["600MB", "1500MB"], **{"distributed.worker.preload": [str(preload)]}) as client:
        yield client


def test_peaks_are_sampled_and_keep_a_hungry_kind_on_the_large_worker(elsewhere, tmp_path):
    with ballast.record(elsewhere, "adaptive", store=tmp_path) as run:
        assert elsewhere.gather(elsewhere.map(hold, [700] * 4, seconds=0.1, pure=False)) == [1] * 4
    assert run.tasks["peak_bytes"].tolist() == pytest.approx([700e6] * 4, rel=0.1)
    assert set(run.tasks["worker"]) == {"w1"}
    assert run.events.query("kind == 'unguarded'")["detail"].str.contains("needs x86-64 Linux").tolist() == [True]


def test_a_built_in_workload_runs(elsewhere, tmp_path):
    np.savetxt(tmp_path / "edges.txt", edges := np.random.default_rng(0).integers(0, 100, (800, 2)), "%d")
    (run,) = run_sweep(elsewhere, tmp_path, tmp_path, {}, kind="graph", graph="edges.txt", sources=[1, 2]).values()
    assert_same(run.result, recommendations(edges, [1, 2], "tfr"))
