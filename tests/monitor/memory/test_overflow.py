"""Overflow in a plain process: what the kernel says of it, and what its code can see."""

import os
import subprocess
import sys
import textwrap

import pytest

from dask_ballast.monitor.memory.overflow import Overflow, file_system

PRELUDE = """
import ctypes, mmap, os, subprocess, sys, threading, time
import numpy as np
from dask_ballast.monitor.memory.overflow import process_overflow

MB, overflow = 10**6, process_overflow()

def status(name):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(name))

def attach(limit=4000 * MB):
    global budget
    budget = status("VmRSS") + 100 * MB
    assert overflow.attach(sys.argv[1], budget, budget + 20 * MB, limit) is None

def files():
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    return [os.stat(link) for link in links if os.path.realpath(link).startswith(sys.argv[1] + "/")]

def on_disk():
    return sum(file.st_blocks * 512 for file in files())

def slowly(block, value):
    for at in range(0, len(block), 4 * MB):
        block[at : at + 4 * MB] = value
        time.sleep(0.002)

def until(condition):
    while not condition():
        time.sleep(0.01)
"""


@pytest.fixture
def run(tmp_path):
    def run(body):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(body), tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 0, done.stderr
        assert not list(tmp_path.iterdir())

    return run


def test_what_does_not_fit_lies_in_a_private_file_without_a_name_until_it_is_freed(run):
    run("""
        attach()
        small = np.ones(50 * MB, "u1")
        assert not on_disk()
        large = np.full(400 * MB, 7, "u1")
        assert status("RssAnon") < budget and 400 * MB <= on_disk() < 420 * MB
        assert {(file.st_mode & 0o777, file.st_nlink) for file in files()} == {(0o600, 0)}
        until(lambda: status("VmRSS") < budget + 20 * MB)
        figures = overflow.measure()
        assert abs(figures.memory_bytes - status("VmRSS")) < 2 * MB and 300 * MB < figures.overflow_bytes < 420 * MB
        assert large.min() == large.max() == 7
        del large
        assert on_disk() < 8 * MB
    """)


def test_memory_that_is_never_touched_takes_no_disk_and_none_of_the_limit(run):
    run("""
        attach(limit=500 * MB)
        reserved = mmap.mmap(-1, 100_000 * MB, flags=mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
        sparse = np.frombuffer(reserved, "u1"), np.zeros(4000 * MB, "u1")
        for block in sparse:
            block[:: len(block) // 5] = 1
        assert on_disk() < 50 * MB
        dense = np.ones(300 * MB, "u1")
        assert status("RssAnon") < budget and not overflow.exhausted
    """)


def test_what_was_reserved_before_attaching_overflows_when_it_is_touched(run):
    run("""
        early = np.zeros(600 * MB, "u1")
        early[::50 * MB] = 9
        attach()
        slowly(early[1::2], 1)
        assert status("RssAnon") < budget
        assert early.sum() == 300 * MB + 9 * 12
    """)


def test_a_fork_and_its_parent_never_see_each_others_writes(run):
    run("""
        attach()
        block, (wait, go) = np.ones(400 * MB, "u1"), os.pipe()
        if not (child := os.fork()):
            os.read(wait, 1)
            unchanged = block.min() == block.max() == 1
            block[:] = 2
            os._exit(not unchanged)
        slowly(block[: 300 * MB], 3)
        assert status("RssAnon") < budget + 30 * MB
        os.write(go, b".")
        assert os.waitpid(child, 0)[1] == 0
        assert block.sum() == 3 * 300 * MB + 100 * MB
    """)


def test_shared_memory_stays_shared_with_a_fork(run):
    run("""
        attach()
        shared = np.frombuffer(mmap.mmap(-1, 300 * MB), "u1")
        shared[:] = 1
        if not (child := os.fork()):
            shared[-1] = 2
            os._exit(0)
        os.waitpid(child, 0)
        assert shared[-1] == 2 and status("RssShmem") < MB
    """)


def test_a_subprocess_leaves_overflowed_memory_as_it_is(run):
    run("""
        attach()
        block = np.ones(300 * MB, "u1")
        before = {file.st_ino for file in files() if file.st_blocks * 512 > 100 * MB}
        assert subprocess.run(["true"]).returncode == os.system("true") == 0
        block[:] = 2
        assert status("RssAnon") < budget and before <= {file.st_ino for file in files()}
    """)


def test_a_block_that_grows_a_little_at_a_time_is_not_copied_each_time(run):
    run("""
        attach()
        libc = ctypes.CDLL(None)
        libc.realloc.restype, libc.realloc.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_size_t]
        block, seen = None, set()
        for megabytes in range(1, 301):
            block = libc.realloc(block, megabytes * MB)
            ctypes.memset(block + (megabytes - 1) * MB, megabytes % 251, MB)
            seen |= {file.st_ino for file in files()}
        assert [ctypes.string_at(block + at * MB, 1)[0] for at in range(300)] == [at % 251 for at in range(1, 301)]
        assert len(seen) <= 3 and status("RssAnon") < budget
    """)


@pytest.mark.parametrize("where", ["fill()", "(thread := threading.Thread(target=fill)).start(); thread.join()"])
def test_small_blocks_overflow_from_any_threads_heap(run, where):
    run(f"""
        attach()
        held = []
        fill = lambda: held.extend(bytes([at % 251]) * (at % 2 * 2000 + 100) for at in range(300_000))
        {where}
        assert status("RssAnon") < budget and on_disk() > 200 * MB
        assert all(each[-1] == at % 251 for at, each in enumerate(held))
        assert len(open("/proc/self/maps").readlines()) < 2000
    """)


def test_past_the_limit_memory_is_given_as_ever_and_overflow_resumes_afterwards(run):
    run("""
        attach(limit=200 * MB)
        block = np.empty(500 * MB, "u1")
        slowly(block, 5)
        assert overflow.exhausted and on_disk() < 230 * MB and block.sum() == 5 * 500 * MB
        del block
        until(lambda: not overflow.exhausted)
        block = np.ones(150 * MB, "u1")
        assert status("RssAnon") < budget
    """)


def test_a_write_that_the_disk_refuses_goes_to_memory(run):
    # The signal is sent as the kernel would send it. benchmarks/guest.py fills a real disk.
    run("""
        attach()
        block = np.ones(300 * MB, "u1")
        time.sleep(0.1)
        class Info(ctypes.Structure):
            _fields_ = [("number", ctypes.c_int), ("error", ctypes.c_int), ("code", ctypes.c_int),
                        ("address", ctypes.c_void_p), ("rest", ctypes.c_char * 104)]
        fault = Info(7, 0, 2, block.ctypes.data + MB)
        assert ctypes.CDLL(None).syscall(297, os.getpid(), threading.get_native_id(), 7, ctypes.byref(fault)) == 0
        assert "disk" in overflow.exhausted
        before = status("RssAnon")
        block[: 20 * MB] = 2
        assert status("RssAnon") > before + 15 * MB and block.sum() == 320 * MB
    """)


def test_a_bus_error_of_the_users_own_still_ends_the_process(run, tmp_path_factory):
    with pytest.raises(AssertionError, match="Bus error"):
        run(f"""
            import faulthandler
            faulthandler.enable()
            attach()
            block = np.ones(300 * MB, "u1")
            time.sleep(0.1)
            mapped = np.memmap(path := "{tmp_path_factory.mktemp("own")}/file", "u1", "w+", shape=MB)
            os.truncate(path, 0)
            mapped[-1] = 1
        """)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_scratch_that_is_memory_is_not_used():
    assert file_system("/dev/shm") == "tmpfs"
    assert "on tmpfs, which is memory" in Overflow().attach("/dev/shm", 10**9, 10**9, 10**9)


def test_pages_of_files_are_in_no_later_peak(run):
    run("""
        from dask_ballast.monitor.memory.peaks import process_meter

        attach()
        with process_meter().span() as sample:
            with process_meter().span():
                assert np.ones(600 * MB, "u1").sum() == 600 * MB
                until(lambda: not files())
            np.ones(MB, "u1")
        assert sample.peak_rss_bytes <= budget + 20 * MB < sample.peak_total_bytes
    """)
