import pytest

from dask_ballast.monitor.memory.cgroups import groups, host_memory_bytes

LAYOUTS = {
    "0::/slurm/job/step": ("", "memory.max", "anon", "max"),
    "5:cpu:/other\n4:memory:/slurm/job/step": ("memory", "memory.limit_in_bytes", "total_rss", 2**63 - 4096),
}


@pytest.mark.parametrize("membership", LAYOUTS)
def test_the_limit_of_a_group_above_the_process_holds(membership, tmp_path):
    mount, limit_file, entry, unlimited = LAYOUTS[membership]
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(membership)
    for group, limit in {"slurm": unlimited, "slurm/job": 300_000_000, "slurm/job/step": unlimited}.items():
        (folder := tmp_path / "sys/fs/cgroup" / mount / group).mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"file 5\n{entry} 70\n")
    assert host_memory_bytes(tmp_path) == 300_000_000
    assert min(groups(tmp_path)) == (300_000_000, 70)


def test_a_system_without_control_groups_has_none(tmp_path):
    assert not list(groups(tmp_path))
