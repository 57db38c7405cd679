import numpy as np
import pytest
from hosts import hosts, why_not
from oracles import assert_same, recommendations

import dask_ballast as ballast

JOB = """
import numpy as np

def job(client):
    first, second = client.nthreads()
    blocks = [client.submit(np.ones, size, "u1", workers=[at]) for at, size in ((first, 10**8), (second, 6 * 10**7))]
    return sum(client.submit(len, block, workers=[at]).result() for block, at in zip(blocks, (second, first)))
"""


@pytest.mark.long
def test_every_kind_of_work_is_right_on_separate_hosts_and_their_bytes_agree_with_the_interfaces(tmp_path):
    if reason := why_not():
        pytest.skip(reason)
    with hosts(["1GB", "1GB"], tmp_path) as made:
        inputs, edges = tmp_path / "inputs", np.random.default_rng(0).integers(0, 300, (3000, 2))
        np.savetxt(inputs / "edges.txt", edges, "%d")
        (inputs / "corpus.tsv").write_text("a\tred fish\nb\tblue fish fish\nc\tred red boat\n")
        (inputs / "queries.txt").write_text("red\nblue fish\n")
        (inputs / "job.py").write_text(JOB)

        def run(workload):
            cluster = '[cluster]\nscheduler_file = "../scheduler.json"\nscale = 2'
            (inputs / "e.toml").write_text(f'strategy = "round-robin"\n{cluster}\n[workload]\n{workload}')
            done = made.ballast("run", inputs / "e.toml", "--store", tmp_path / "runs")
            assert done.returncode == 0, done.stderr
            return ballast.open_store(tmp_path / "runs").run("latest")

        graph = run('kind = "graph"\ngraph = "edges.txt"\nsources = [1, 2]\nmodel = "dpm"')
        assert_same(graph.result, recommendations(edges, [1, 2], "tfr"))
        queries = run('kind = "queries"\ncorpus = "corpus.tsv"\nqueries = "queries.txt"\nlayout = "global"')
        assert queries.result["document"].tolist() == ["c", "a", "b", "a"]
        before = [made.sent_bytes(at) for at in range(2)]
        job = run('kind = "python"\njob = "job.py:job"')
        counted = [made.sent_bytes(at) - before[at] for at in range(2)]
    assert job.result["value"].tolist() == [16 * 10**7]
    by_host = job.transfers.groupby(job.transfers["source"].map(job.workers.set_index("worker")["host"]))["bytes"].sum()
    assert by_host.index.tolist() == ["10.77.0.1", "10.77.0.2"]
    assert by_host.tolist() == pytest.approx(counted, rel=0.1)
    assert job.hosts.query("interface == 'eth0'").groupby("host")["sent_bytes"].max().tolist() == pytest.approx(
        counted, rel=0.1
    )
