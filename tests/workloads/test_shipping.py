"""Which inputs are copied to a host that has a file of its own at the same path."""

import asyncio
import inspect
import os

import pytest

from dask_ballast.workloads.inputs import locating, shipping


class OtherHost:
    """Stands in for a client with one worker, and puts that worker's file in place while a function runs there."""

    def __init__(self, path, content):
        self.path, self.own = path, path.with_name("own")
        self.own.write_bytes(content)
        os.utime(self.own, (1, 1))

    def register_plugin(self, plugin):
        locating.folder = self.path.with_name("copies")

    def nthreads(self):
        return {"worker": 1}

    def run(self, function, *arguments, workers=None):
        clients = self.path.rename(self.path.with_name("clients"))
        self.own.rename(self.path)
        value = function(*arguments)
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
        self.path.rename(self.own)
        clients.rename(self.path)
        return {"worker": value}


@pytest.mark.parametrize(("middle", "copied"), [(b"1 2\n", False), (b"1 3\n", True)])
def test_a_file_is_copied_if_any_byte_differs(tmp_path, monkeypatch, middle, copied):
    monkeypatch.setattr(locating, "folder", None)
    path, around = tmp_path / "edges.txt", b"5 6\n" * 100_000
    path.write_bytes(around + b"1 2\n" + around)
    assert shipping.ship(OtherHost(path, around + middle + around), [path]) == copied
    assert (locating.here(path) != path) == copied
    assert locating.here(path).read_bytes() == path.read_bytes()
