"""The native library against a model of each page, under the compiler's sanitizers."""

import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[3] / "monitor" / "memory" / "native" / "overflow"
BUILDS = {"undefined": [], "address,undefined": ["-DDIRECT"]}


@pytest.fixture(scope="module", params=BUILDS)
def stress(request, tmp_path_factory):
    program, direct = tmp_path_factory.mktemp("native") / "stress", BUILDS[request.param]
    sources = [path for path in NATIVE.glob("*.c") if not (direct and path.name == "redirect.c")]
    flags = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
    test = Path(__file__).with_name("stress.c")
    subprocess.run(["cc", *flags, *direct, "-I", NATIVE, test, *sources, "-pthread", "-ldl", "-o", program], check=True)
    return program


@pytest.mark.parametrize(("seed", "limit_mb"), [(1, 4000), (2, 60)])
def test_every_page_keeps_its_contents_through_every_call(stress, seed, limit_mb, tmp_path):
    done = subprocess.run([stress, tmp_path, str(seed), str(limit_mb)], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert not list(tmp_path.iterdir())
