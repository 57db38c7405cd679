"""Builds the native libraries where they can work. All else is in pyproject.toml."""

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
    libraries = [
        Extension(
            f"dask_ballast.monitor.memory._{folder.name}",
            sorted(map(str, folder.glob("*.c"))),
            depends=[str(folder / f"{folder.name}.h")],
            libraries=["dl", "pthread"],
            # Without a PLT, a call of malloc could lead through Python's own table, and so back to its hook.
            extra_compile_args=["-std=gnu11", "-fvisibility=hidden", "-fplt"],
            extra_link_args=["-Wl,-z,now"],
            # They are loaded by ctypes and use no header of Python, so one wheel serves every version.
            py_limited_api=True,
        )
        for folder in (NATIVE / "overflow", NATIVE / "counting")
    ]
    options = {"ext_modules": libraries, "options": {"bdist_wheel": {"py_limited_api": "cp311"}}}
    if not shutil.which(shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]):
        options["setup_requires"] = ["ziglang>=0.13"]
        compiler = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-linux-gnu.2.17"])
        os.environ |= {"CC": compiler, "LDSHARED": f"{compiler} -shared"}

setup(**options)
