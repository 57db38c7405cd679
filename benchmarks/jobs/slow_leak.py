"""Each of 100 calls leaves 20 MB in a library's cache. The workers fill up and pause, with nothing to spill."""

import sys
import time
import types

import numpy as np

SHAPE = {"memory": "800MB", "threads": 2, "count": 2}
PAGES, LEAK_BYTES = 100, 20_000_000
EXPECTED = PAGES * (PAGES + 1) // 2


def typeset(page):
    # A module outlives the task, which the globals of a function that is sent by value do not.
    library = sys.modules.setdefault("glyph_cache", types.ModuleType("glyph_cache"))
    vars(library).setdefault("glyphs", []).append(np.full(LEAK_BYTES, 255, np.uint8))
    time.sleep(0.1)
    return page + 1


def job(client):
    pages = client.map(typeset, range(PAGES))
    return sum(client.gather(pages))
