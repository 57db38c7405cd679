"""counted_threads.py LIBRARY: threads allocate known amounts, and check their ledgers. For a sanitized build."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from dask_ballast.monitor.memory.counting import Counter

counter, MB, THREADS = Counter(sys.argv[1]), 10**6, 3
together, passed_on = threading.Barrier(THREADS), SimpleQueue()


def deep(depth, size):
    return deep(depth - 1, size) if depth else np.ones(size, np.uint8)


def task(number):
    megabytes = 20 * (1 + number % THREADS)
    # More lines than a ledger has places, in a file whose name is longer than a place's text.
    many_lines = compile("np.ones(2 * MB, np.uint8)\n" * 50, "é\t" * (number * 40), "exec")
    ledger = counter.open()
    together.wait()
    exec(many_lines)
    block = deep(300, megabytes * MB)
    block.resize(megabytes * MB // 2, refcheck=False)
    passed_on.put(block)
    del block
    together.wait()
    passed_on.get()
    counter.update(ledger)
    counter.close(ledger)
    assert abs(ledger.peak_bytes - megabytes * MB) < 2 * MB, (ledger.peak_bytes, megabytes)
    hungriest = max(ledger.allocations(), key=lambda allocation: allocation.most_bytes)
    assert hungriest.frames[0] == (__file__, str(deep.__code__.co_firstlineno + 1), "deep")


counter.start()
with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(task, range(4 * THREADS)))
counter.stop()
