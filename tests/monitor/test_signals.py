"""Watching leaves a library's own signal handlers in place, as a JVM needs."""

import ctypes
import faulthandler
import os
import shutil
import subprocess

import pytest
from support import cluster_client

import dask_ballast as ballast

RUNTIME = """
#include <setjmp.h>
#include <signal.h>
static __thread sigjmp_buf back;
static void recover(int number) { siglongjmp(back, number); }
__attribute__((constructor)) static void load(void) { signal(SIGSEGV, recover); }
int read_null(void) { int number = sigsetjmp(back, 1); return number ? number : *(volatile int *)0; }
"""


def read_null(library):
    return ctypes.CDLL(library).read_null(), os.getpid()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("loaded_before", [True, False])
def test_a_library_that_handles_faults_works_before_during_and_after_recordings(tmp_path, loaded_before):
    library = str(tmp_path / "runtime.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=RUNTIME, text=True, check=True)
    with cluster_client("500MB") as client:
        [pid] = client.run(os.getpid).values()
        with ballast.record(client, store=tmp_path):
            assert all(client.run(faulthandler.is_enabled).values())
        assert not any(client.run(faulthandler.is_enabled).values())
        answers = [client.submit(read_null, library, pure=False).result()] if loaded_before else []
        for strategy in ("dask", "adaptive"):
            with ballast.record(client, strategy, store=tmp_path):
                answers.append(client.submit(read_null, library, pure=False).result())
            answers.append(client.submit(read_null, library, pure=False).result())
    assert set(answers) == {(11, pid)}
