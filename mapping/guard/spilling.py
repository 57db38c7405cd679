"""Spilling takes memory of its own, just when there is none."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from pickle import PickleBuffer
from typing import Any

import distributed.utils
from distributed.spill import Slow
from distributed.utils import nbytes

from dask_ballast.mapping.guard.refusals import let_go, refusable
from dask_ballast.mapping.guard.room import Room
from dask_ballast.monitor.patches import Patches


def wrap_spilling(patches: Patches, room: Room) -> None:
    # The package has a function of this module's name.
    patches.wrap(import_module("distributed.protocol.serialize"), "maybe_compress", partial(_compress, room))
    patches.wrap(Slow, "__setitem__", _leaving_nothing)
    patches.wrap(Slow, "__getitem__", _leaving_nothing)
    patches.attribute(distributed.utils, "PickleBuffer", _Flattening)


class _Flattening:
    """Dask flattens a view by exporting it. Python before 3.13 crashes if it collects such a view in a cycle."""

    def __init__(self, view: memoryview) -> None:
        self._view = view

    def raw(self) -> memoryview:
        if self._view.c_contiguous:
            return self._view.cast("B")
        # The collector cannot see through an array, so it takes the view for live.
        flat, numpy = PickleBuffer(self._view).raw(), sys.modules.get("numpy")
        return memoryview(numpy.frombuffer(flat, "u1")) if numpy else flat


def _compress(room: Room, compress: Any, payload: Any, **options: Any) -> Any:
    """Without room for the compressed copy, it is written as it is."""
    if room.rss_bytes() + nbytes(payload) <= room.ceiling_bytes:
        with refusable():
            return compress(payload, **options)
    return None, payload


def _leaving_nothing(access: Any, *arguments: Any) -> Any:
    try:
        return access(*arguments)
    except Exception as error:
        let_go(error)
        raise
