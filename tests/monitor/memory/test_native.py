"""The native libraries under the compiler's sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[3] / "monitor" / "memory" / "native" / "overflow"
FLAGS = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fno-sanitize-recover=all"]
BUILDS = {"undefined": [], "address,undefined": ["-DDIRECT"]}


@pytest.fixture(scope="module", params=BUILDS)
def stress(request, tmp_path_factory):
    program, direct = tmp_path_factory.mktemp("native") / "stress", BUILDS[request.param]
    sources = [path for path in NATIVE.glob("*.c") if not (direct and path.name == "redirect.c")]
    flags = [*FLAGS, f"-fsanitize={request.param}"]
    test = Path(__file__).with_name("stress.c")
    subprocess.run(["cc", *flags, *direct, "-I", NATIVE, test, *sources, "-pthread", "-ldl", "-o", program], check=True)
    return program


@pytest.mark.parametrize(("seed", "limit_mb"), [(1, 4000), (2, 60)])
def test_every_page_keeps_its_contents_through_every_call(stress, seed, limit_mb, tmp_path):
    done = subprocess.run([stress, tmp_path, str(seed), str(limit_mb)], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert not list(tmp_path.iterdir())


def test_counting_gives_each_thread_its_own_peak_and_line(tmp_path):
    library, sources = tmp_path / "counting.so", NATIVE.with_name("counting").glob("*.c")
    flags = [*FLAGS, "-fsanitize=address,undefined", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,now"]
    subprocess.run(["cc", *flags, *sources, "-pthread", "-ldl", "-o", library], check=True)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("counted_threads.py"), library],
        env=os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
