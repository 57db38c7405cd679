"""Stock Dask workers on hosts of their own: network namespaces, joined by a bridge."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from support import started, until

SCHEDULER = "10.77.0.254"


def why_not():
    if os.geteuid() or not shutil.which("ip"):
        return "needs root and iproute2"
    tried = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True, check=False)
    return tried.stderr.strip() if tried.returncode else None


class Hosts:
    def __init__(self, count):
        # The scheduler and the client are in a namespace too, so that the machine's own network is never touched.
        self.hub = f"ballast-{secrets.token_hex(3)}"
        self.names = [f"{self.hub}-{at}" for at in range(count)]

    def inside(self, name, *command):
        return ["ip", "netns", "exec", name, *map(str, command)]

    def ballast(self, *arguments):
        command = self.inside(self.hub, sys.executable, "-m", "dask_ballast.cli", *arguments)
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def sent_bytes(self, at):
        (link,) = json.loads(subprocess.check_output(["ip", "-n", self.names[at], "-j", "-s", "link", "show", "eth0"]))
        return link["stats64"]["tx"]["bytes"]

    def cap(self, rate):
        for at, name in enumerate(self.names):
            for space, device in ((name, "eth0"), (self.hub, f"port{at}")):
                _do(f"tc -n {space} qdisc replace dev {device} root tbf rate {rate} burst 128kb latency 100ms")


def _do(command):
    subprocess.run(command.split(), check=True)


@contextmanager
def hosts(limits, folder):
    """Yields the hosts once their workers have been started. The workers have no names."""
    made, dask = Hosts(len(limits)), (sys.executable, "-m", "dask")
    quiet = {"stderr": subprocess.DEVNULL, "cwd": folder}
    with ExitStack() as stack:
        for name in (made.hub, *made.names):
            _do(f"ip netns add {name}")
            stack.callback(_do, f"ip netns delete {name}")
            _do(f"ip -n {name} link set lo up")
        _do(f"ip -n {made.hub} link add name switch up type bridge")
        _do(f"ip -n {made.hub} address add {SCHEDULER}/24 dev switch")
        file = folder / "scheduler.json"
        command = made.inside(made.hub, *dask, "scheduler", "--host", SCHEDULER, "--scheduler-file", file)
        stack.enter_context(started(*command, "--no-dashboard", **quiet))
        for at, (name, limit) in enumerate(zip(made.names, limits, strict=True)):
            _do(f"ip -n {made.hub} link add port{at} master switch up type veth peer name eth0 netns {name}")
            _do(f"ip -n {name} address add 10.77.0.{at + 1}/24 dev eth0")
            _do(f"ip -n {name} link set eth0 up")
            # Each host has a disk of its own: an empty one hides the client's inputs.
            hide = f'mount -t tmpfs none {folder / "inputs"} && exec "$@"'
            (folder / "inputs").mkdir(exist_ok=True)
            worker = (*dask, "worker", f"tcp://{SCHEDULER}:8786", "--nthreads", 1, "--memory-limit", limit)
            options = ("--no-dashboard", "--local-directory", folder / f"scratch-{at}")
            stack.enter_context(started(*made.inside(name, "sh", "-c", hide, "sh", *worker, *options), **quiet))
        until(lambda: file.exists() and file.read_text(), 60)
        yield made
