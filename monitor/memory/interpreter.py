"""Finds where this Python keeps the fields of its frames, so that the counting library can read a stack.

Each offset is found by searching a live frame for a value that is known, and so no table of versions is kept.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import sysconfig
from contextlib import suppress
from types import CodeType, FrameType

from dask.task_spec import Task

from dask_ballast.monitor.system import open_proc

_WORD, _SEARCHED_WORDS, _TAG = 8, 24, 3
_OFFSETS = "frame frame_in_c_frame previous code instruction self type file name bytecode"
_FUNCTIONS = ("PyThreadState_Get", "PyCode_Addr2Line", "PyUnicode_GetLength", "PyUnicode_ReadChar")


class FrameOffsets(ctypes.Structure):
    """``struct python`` of native/counting/stack.c."""

    _fields_ = [
        *[(f"{name}_at", ctypes.c_ssize_t) for name in _OFFSETS.split()],
        *[(name, ctypes.c_void_p) for name in ("code_type", "task_call")],
        ("standard_library", ctypes.c_char_p),
        *[(name, ctypes.c_void_p) for name in _FUNCTIONS],
    ]


def find_layout() -> FrameOffsets | None:
    """None for a Python whose frames are not as expected. Its tasks are counted, and their lines guessed."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    with suppress(OSError, ValueError, StopIteration), os.fdopen(open_proc("mem"), "rb", buffering=0) as memory:
        offsets = _Search(memory.fileno()).from_a_frame()
        functions = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in _FUNCTIONS]
        standard_library = os.fsencode(sysconfig.get_path("stdlib")) + b"/"
        # A `self` that inner functions use is in a cell, and not in the frame.
        call = Task.__call__.__code__
        return FrameOffsets(
            *offsets, id(CodeType), 1 if "self" in call.co_cellvars else id(call), standard_library, *functions
        )
    return None


class _Search:
    def __init__(self, memory: int) -> None:
        self._memory = memory

    def _words(self, address: int, count: int = _SEARCHED_WORDS) -> list[int]:
        """Read through /proc/self/mem, so that an invalid address is an error and not a segfault."""
        with suppress(OSError, OverflowError, struct.error):
            return list(struct.unpack(f"{count}Q", os.pread(self._memory, count * _WORD, address)))
        return []

    def _offset(self, address: int, wanted: int) -> int:
        return _WORD * [word & ~_TAG for word in self._words(address)].index(wanted)

    def _raw(self, frame: FrameType) -> int:
        """The interpreter's own frame, which the object points to after ``f_back``."""
        return self._words(id(frame), 4)[3]

    def from_a_frame(self) -> tuple[int, ...]:
        return self._offsets(sys._getframe())

    def _offsets(self, outer: FrameType) -> tuple[int, ...]:
        code, raw, inner = outer.f_code, self._raw(outer), self._raw(sys._getframe())
        bytecode_at = CodeType.__basicsize__
        instruction_at = _WORD * self._words(raw).index(id(code) + bytecode_at + outer.f_lasti)
        in_frame = self._offset(inner, raw), self._offset(raw, id(code)), instruction_at, self._offset(raw, id(self))
        in_code = [self._offset(id(code), id(value)) for value in (CodeType, code.co_filename, code.co_name)]
        return *self._in_thread_state(), *in_frame, *in_code, bytecode_at

    def _in_thread_state(self) -> tuple[int, int]:
        # Read in this frame itself, which must be the innermost meanwhile.
        state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))()
        own = self._raw(sys._getframe())
        words = struct.unpack(f"{_SEARCHED_WORDS}Q", os.pread(self._memory, _SEARCHED_WORDS * _WORD, state))
        if own in words:
            return _WORD * words.index(own), -1
        for at, word in enumerate(words):  # before Python 3.13
            try:
                c_frame = struct.unpack("2Q", os.pread(self._memory, 2 * _WORD, word))
            except (OSError, OverflowError, struct.error):
                continue
            if own in c_frame:
                return _WORD * at, _WORD * c_frame.index(own)
        raise ValueError
