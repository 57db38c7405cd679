"""A job that kills a worker of 400 MB, the first time that it runs."""

import time
from pathlib import Path

import numpy as np


def once():
    if not Path("died").exists():
        Path("died").touch()
        block = np.ones(450_000_000, np.uint8)
        time.sleep(5)
        del block
    return 1


def job(client):
    return client.submit(sum, [client.submit(once), client.submit(abs, -2)]).result()
