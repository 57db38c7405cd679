"""Tells the user's own code from that of libraries. A place in it is written ``FILE:LINE``."""

from __future__ import annotations

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

import dask
import distributed

from dask_ballast.store.texts import storable

# What cloudpickle puts in place of the file of a function that it sends by value.
BY_VALUE = "<dynamic-code>"
_BALLAST = "analysis api cli clusters dashboards experiments mapping monitor prediction store workloads"
_LIBRARIES = tuple(
    f"{folder}{os.sep}"
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")),
        *dask.__path__,
        *distributed.__path__,
        Path(__file__).parents[3] / "pytest_ballast",
        # In an editable install these lie beside the examples and tests.
        *(Path(__file__).parents[2] / name for name in _BALLAST.split()),
    )
)
# Installed packages, generated code, and Cython's sources.
_FOREIGN = re.compile(r"[\\/](site|dist)-packages[\\/]|^<(?!stdin|ipython|python-input)|\.(pyx|pxi|pxd|c|cpp)$")
# Blockwise fusion adds a layer's indices to its name.
_INDICES = re.compile(r"(?<=[0-9a-f]{32})_.*")
_TRACEBACK_LINE = re.compile(r'^  File "(.*)", line (\d+),? in (.*)', re.MULTILINE)


class _OwnFiles(dict[str, str]):
    """A file's name as it is stored, or "" if it is a library's."""

    def __missing__(self, file: str) -> str:
        foreign = file.startswith(_LIBRARIES) or _FOREIGN.search(file) or _is_installed(file)
        self[file] = "" if foreign else storable(file)
        return self[file]


def _is_installed(file: str) -> bool:
    """Whether pip put it in a folder of the import path, as ``--target`` and a site's modules do."""
    folders = [f"{os.path.abspath(entry)}{os.sep}" for entry in sys.path]  # noqa: PTH100 (links stay as imported)
    return any(
        file.removeprefix(folder).split(os.sep)[0] in _installed_names(folder)  # noqa: PTH206
        for folder in folders
        if file.startswith(folder)
    )


@cache
def _installed_names(folder: str) -> set[str]:
    """The packages and modules there that came from a wheel."""
    names = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with suppress(OSError):
            names |= {re.split("[/,]", line)[0] for line in record.read_text("utf-8", "replace").splitlines()}
    return names


OWN = _OwnFiles()
# The code, instruction and place last found. A loop of delayed calls asks for the same one each time.
_found: list[tuple[CodeType | None, int, str]] = [(None, 0, "")]


def own_files() -> list[str]:
    """The user's modules that this process has loaded, and the cells that a notebook has run."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    return [
        file for file in (*files, *list(linecache.cache)) if isinstance(file, str) and OWN[file] and file[-3:] != ".so"
    ]


def own_line(frame: FrameType | None) -> str | None:
    """The innermost place in the user's code, from this frame outwards, in the process where the code was written."""
    while frame:
        if file := OWN[frame.f_code.co_filename]:
            code, instruction, place = _found[0]
            if code is not frame.f_code or instruction != frame.f_lasti:
                place = sys.intern(f"{file}:{frame.f_lineno}")
                _found[0] = (frame.f_code, frame.f_lasti, place)
            return place
        frame = frame.f_back
    return None


def own_file(frame: FrameType) -> str:
    """The frame's file on a worker, or "" for a library's.

    A notebook's function has no file there, and gets ``BY_VALUE`` followed by its name.
    """
    if (file := frame.f_code.co_filename) != BY_VALUE:
        return OWN[file]
    module = frame.f_globals.get("__file__")
    return OWN[module] if isinstance(module, str) else BY_VALUE + frame.f_code.co_name


def candidates(innermost_first: Iterable[tuple[str, int | str, str]]) -> str | None:
    """The places that may be in the user's code, one per line, from (file, line, function) frames.

    ``Locator.line`` picks the right one, using the client's notes.
    """
    found = [
        f"{BY_VALUE + function if file == BY_VALUE else OWN[file]}:{line}"
        for file, line, function in innermost_first
        if file == BY_VALUE or OWN[file]
    ]
    return "\n".join(found) or None


def written_frames(text: str) -> list[tuple[str, str, str]]:
    """The files, lines and functions of a traceback, in the order in which it lists them."""
    return _TRACEBACK_LINE.findall(text)


def layer_of(key: object) -> str:
    """The name of the layer, expression or delayed call that has a task with this key."""
    name = str(key[0] if type(key) is tuple and key else key)
    return _INDICES.sub("", name) if "_" in name else name
