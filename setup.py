"""Builds the overflow library where it can work. All else is in pyproject.toml."""

import os
import platform
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("monitor/memory/native")
options = {}

if (sys.platform, platform.machine(), platform.libc_ver()[0]) == ("linux", "x86_64", "glibc"):
    library = Extension(
        "dask_ballast.monitor.memory._overflow",
        sorted(map(str, NATIVE.glob("*.c"))),
        depends=[str(NATIVE / "overflow.h")],
        libraries=["dl", "pthread"],
        extra_compile_args=["-std=gnu11", "-fvisibility=hidden"],
        extra_link_args=["-Wl,-z,now"],
        # It is loaded by ctypes and uses nothing of Python, so one wheel serves every version.
        py_limited_api=True,
    )
    options = {"ext_modules": [library], "options": {"bdist_wheel": {"py_limited_api": "cp311"}}}
    if not shutil.which(shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]):
        options["setup_requires"] = ["ziglang>=0.13"]
        compiler = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.17"])
        os.environ |= {"CC": compiler, "LDSHARED": f"{compiler} -shared"}

setup(**options)
