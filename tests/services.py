"""A SLURM of one node and an sshd, each on loopback with keys of its own, for as long as a block lasts."""

import getpass
import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
from support import started, until

PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
SLURM_CONF = """
ClusterName=ballast
SlurmctldHost={host}(127.0.0.1)
SlurmctldAddr=127.0.0.1
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=10
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=6000
PartitionName=short Nodes={host} Default=YES State=UP
"""


def find(*programs):
    found = [shutil.which(program, path=PATH) for program in programs]
    if not all(found):
        pytest.skip(f"needs {', '.join(programs)}")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def said(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@contextmanager
def slurm(folder):
    """``sbatch`` and its kin find it through SLURM_CONF."""
    munged, slurmctld, slurmd, _ = find("munged", "slurmctld", "slurmd", "sbatch")
    if os.geteuid():
        pytest.skip("slurmd needs root")
    facts = {"host": socket.gethostname().partition(".")[0], "ports": (free_port(), free_port()), "folder": folder}
    (folder / "slurm.conf").write_text(SLURM_CONF.format(**facts))
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    (folder / "munge.key").chmod(0o600)
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        stack.enter_context(started(munged, "--foreground", "--force", f"--socket={folder}/munge.socket", *files))
        until((folder / "munge.socket").exists)
        daemons = [stack.enter_context(started(*command)) for command in ((slurmctld, "-D", "-c"), (slurmd, "-D"))]
        until(lambda: said("sinfo", "--noheader", "--format=%T") == "idle", 60)
        sockets = [each for daemon in daemons for each in psutil.Process(daemon.pid).net_connections()]
        assert all(each.laddr.ip.startswith("127.") for each in sockets)
        try:
            yield
        finally:
            said("scancel", "--signal=KILL", "--full", "--partition=short")
            said("scancel", "--partition=short")
            until(lambda: not said("squeue", "--noheader"), 60)


@contextmanager
def sshd(folder):
    """Yields the options with which asyncssh reaches it."""
    daemon, keygen = find("sshd", "ssh-keygen")
    for name in ("host", "user"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    if not os.geteuid():
        os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103 (its service would have made it)
    port = free_port()
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": folder / "host", "PidFile": folder / "sshd.pid"}
    settings |= {"AuthorizedKeysFile": folder / "user.pub", "StrictModes": "no", "PasswordAuthentication": "no"}
    command = (daemon, "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in settings.items()))
    with started(*command):
        until((folder / "sshd.pid").exists)
        keys = {"client_keys": [str(folder / "user")], "known_hosts": str(folder / "known")}
        try:
            yield {"port": port, "username": getpass.getuser(), **keys}
        finally:
            # Dask's SSHCluster may leave a nanny, in a session of its own.
            for process in psutil.process_iter(["environ"]):
                if (process.info["environ"] or {}).get("SSH_CONNECTION", "").endswith(f"127.0.0.1 {port}"):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
