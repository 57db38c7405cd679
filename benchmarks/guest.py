"""Overflow under a real control group, on a disk that fills up, and on tmpfs: guest.py KERNEL

KERNEL is the vmlinuz of Debian's linux-image-cloud-amd64, which needs no initrd. This takes QEMU, mke2fs and a static
busybox, and no privileges. The guest is emulated, so its times mean nothing.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MB = 10**6
GROUP, GROUP_MB, SMALL_DISK_MB = Path("/sys/fs/cgroup/worker"), 400, 400
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/shm /small /memory; mount -t tmpfs none /dev/shm; mount -t tmpfs none /memory
mount /dev/nvme0n2 /small; ip link set lo up; echo 127.0.0.1 localhost "(none)" > /etc/hosts
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
# Emulated, Dask's own timers would take all the time, and its connections would time out.
export DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL=5s
export DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL=10s DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=300s
export DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP=300s DASK_LOGGING__DISTRIBUTED=error
PYTHONPATH=/packages {python} /guest.py --inside
poweroff -f
"""


def fill(megabytes, take_disk=None):
    import numpy as np

    block = np.empty(megabytes * MB, "u1")
    for at in range(0, len(block), 10 * MB):
        block[at : at + 10 * MB] = 3
        if take_disk and at == 100 * MB:
            # It keeps what it got, also if the overflow has taken some of that meanwhile.
            with Path(take_disk, "other").open("wb") as other, suppress(OSError):
                os.posix_fallocate(other.fileno(), 0, shutil.disk_usage(take_disk).free)
    return int(block[:: MB // 100].sum()) // 300


def objects(megabytes):
    return len([bytes([at % 256]) * 2000 for at in range(500 * megabytes)]) // 500


def scenario(name, scratch, limit, in_group, *call):
    import cloudpickle
    from distributed import Client, LocalCluster

    import dask_ballast as ballast

    print(f"> {name}...", flush=True)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        join = (lambda: (GROUP / "cgroup.procs").write_text("0")) if in_group else None
        options = ["--nthreads", "1", "--memory-limit", f"{limit}MB", "--local-directory", scratch, "--no-dashboard"]
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        with subprocess.Popen(command, preexec_fn=join) as worker:
            client.wait_for_workers(1, timeout=600)
            print(">     the worker has joined", flush=True)
            client.run(lambda: __import__("numpy").__name__)
            with ballast.record(client, "adaptive", store=f"/runs/{time.time()}") as run:
                print(">     the guard is on", flush=True)
                future = client.submit(*call)
                end = repr(future.exception() or future.result())
            worker.terminate()
    events = run.events.query("kind in ('unguarded', 'memory-kill', 'crash', 'vanished')")
    kills = re.search(r"oom_kill (\d+)", (GROUP / "memory.events").read_text())[1]
    print(f">     {end}; {run.info['figures']['overflow_bytes'] // MB} MB overflowed; {kills} OOM kills so far")
    for kind, detail in events[["kind", "detail"]].to_numpy():
        print(f">     {kind}: {detail}", flush=True)
    Path(scratch, "other").unlink(missing_ok=True)


def inside():
    GROUP.mkdir()
    (GROUP / "memory.max").write_text(str(GROUP_MB * MB))
    scenario("an array of 3 times memory.max", "/tmp", GROUP_MB, True, fill, 3 * GROUP_MB)
    scenario("small blocks of 3 times memory.max", "/tmp", GROUP_MB, True, objects, 3 * GROUP_MB)
    scenario("a disk that is too small", "/small", 400, False, fill, 1200)
    scenario("a disk that another program fills at once", "/small", 400, False, fill, 330, "/small")
    scenario("scratch on tmpfs", "/memory", 400, False, fill, 1200)


def stage(root):
    """This Python and its packages, at their own paths, with the libraries that they link to."""
    import dask_ballast

    python, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    unneeded = shutil.ignore_patterns("site-packages", "test", "tests", "__editable__*", "playwright", "*polars*")
    shutil.copytree(stdlib, root / stdlib.relative_to("/"), ignore=unneeded)
    shutil.copytree(sysconfig.get_path("purelib"), root / "packages", ignore=unneeded)
    shutil.copytree(Path(dask_ballast.__file__).parent, root / "packages/dask_ballast", dirs_exist_ok=True)
    linked = [python, *stdlib.glob("lib-dynload/*.so"), *root.glob("packages/*/*.so"), *root.glob("packages/*.libs/*")]
    listed = subprocess.run(["ldd", *linked], capture_output=True, text=True, check=False).stdout
    for file in {python, *map(Path, re.findall(r"(/\S+) \(0x", listed))}:
        if not file.is_relative_to(root):
            (root / file.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, root / file.relative_to("/"))
    for name in ("bin", "dev", "etc", "proc", "sys", "tmp"):
        (root / name).mkdir(exist_ok=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    shutil.copy(__file__, root / "guest.py")
    (root / "init").write_text(INIT.format(python=python))
    (root / "init").chmod(0o755)


def outside(kernel):
    with tempfile.TemporaryDirectory() as name:
        folder, drives = Path(name), []
        stage(folder / "root")
        for number, (size, source) in enumerate([("8G", ["-d", folder / "root"]), (f"{SMALL_DISK_MB}M", [])], 1):
            subprocess.run(["mke2fs", "-q", "-t", "ext4", "-m", "0", *source, folder / f"{number}", size], check=True)
            drives += ["-drive", f"file={folder}/{number},format=raw,if=none,id=d{number},cache=unsafe"]
            drives += ["-device", f"nvme-ns,drive=d{number},nsid={number}"]
        machine = [
            "-accel",
            "tcg",
            "-cpu",
            "Nehalem",
            "-smp",
            "1",
            "-m",
            "2G",
            "-nic",
            "none",
            "-nographic",
            "-no-reboot",
        ]
        options = "console=ttyS0 root=/dev/nvme0n1 rootwait rw init=/init quiet panic=-1"
        # Emulated, another clock or page-table isolation makes every system call very slow.
        boot = ["-kernel", kernel, "-append", f"{options} clocksource=tsc tsc=reliable mitigations=off"]
        command = ["qemu-system-x86_64", *machine, "-device", "nvme,serial=1", *drives, *boot]
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=3600, check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    inside() if sys.argv[1] == "--inside" else outside(sys.argv[1])
