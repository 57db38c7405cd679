"""The memory that control groups leave to this process. Dask reads only the root's limit, and Slurm's is nested."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from distributed.system import memory_limit

# For each version: its folder, the file of the limit, and the entry of memory.stat for anonymous memory.
_VERSIONS = {"": ("", "memory.max", "anon"), "memory": ("memory", "memory.limit_in_bytes", "total_rss")}


class Cgroup(NamedTuple):
    limit_bytes: int
    # Summed over all processes in the cgroup.
    anonymous_bytes: int


def groups(root: Path = Path("/")) -> Iterator[Cgroup]:
    """This process's group and those above it, as far as they have a limit."""
    memberships = []
    with suppress(OSError):
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in memberships:
        for mount, limit_file, entry in [_VERSIONS[name] for name in controllers.split(",") if name in _VERSIONS]:
            for group in (own := Path(path.lstrip("/")), *own.parents):
                folder = root / "sys/fs/cgroup" / mount / group
                with suppress(OSError, ValueError, KeyError):  # it is not mounted here, or its limit is "max"
                    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    yield Cgroup(int((folder / limit_file).read_text()), int(counts[entry]))


def host_memory_bytes(root: Path = Path("/")) -> int:
    return min([memory_limit(), *(group.limit_bytes for group in groups(root))])
