"""Rendering a poster takes 600 MB for a moment, and a caption takes nothing. Dask cannot see the difference."""

import time

import numpy as np
from dask.distributed import Client


def poster(page):
    canvas = np.full(600_000_000, page, np.uint8)
    time.sleep(0.5)
    return int(canvas[::1_000_000].sum())


def caption(page):
    time.sleep(0.1)
    return len(f"Page {page}")


def job(client):
    futures = client.map(poster, range(8), pure=False) + client.map(caption, range(40), pure=False)
    return sum(client.gather(futures))


if __name__ == "__main__":
    print(job(Client()))
