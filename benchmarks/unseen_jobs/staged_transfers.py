"""Small: files are listed, copied and checked on slow devices, in a graph of three stages."""

import time

import dask


def listed(folder):
    time.sleep(0.15)
    return [7 * folder + at for at in range(6)]


def copied(files, at):
    time.sleep(0.05 + 0.02 * (files[at] % 6))
    return files[at]


def checked(files):
    time.sleep(0.1)
    return sum(files)


def job(client):
    folders = map(dask.delayed(listed), range(16))
    checks = [dask.delayed(checked)([dask.delayed(copied)(files, at) for at in range(6)]) for files in folders]
    return sum(dask.compute(*checks))
