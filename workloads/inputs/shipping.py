"""Copies input files to the hosts whose workers cannot see them."""

from __future__ import annotations

import asyncio
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, Worker, WorkerPlugin

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs import locating
from dask_ballast.workloads.inputs.digests import digests
from dask_ballast.workloads.inputs.locating import files_in, here

_MESSAGE_BYTES = 32 * 2**20
_FOLDER = f"ballast-inputs-{secrets.token_hex(4)}"
_Piece = tuple[Path, int, bytes]


def ship(client: Client, inputs: list[Path]) -> bool:
    """Copy the inputs to the hosts that lack them. Returns whether any host has copies."""
    # Workers on the client's file system see the same sizes and times, and need not read the files to compare them.
    listed = _listings(inputs)
    if not inputs or all(found == listed for found in client.run(_listings, inputs).values()):
        return False
    wanted = digests(inputs)
    if all(found == wanted for found in client.run(_digests, inputs, False).values()):
        return False
    client.register_plugin(_InputFolderPlugin(_FOLDER))
    for address in client.nthreads():
        # Asked one by one, since the workers of a host share a copy.
        found = client.run(_digests, inputs, True, workers=[address])[address]
        for path in (path for path, ours, theirs in zip(inputs, wanted, found, strict=True) if ours != theirs):
            for pieces in _messages(path):
                client.run(_write, pieces, workers=[address])
    return True


def remove(client: Client) -> None:
    client.run(_delete)
    client.unregister_worker_plugin(_InputFolderPlugin.name)


class _InputFolderPlugin(WorkerPlugin):
    """Sets the folder of the copies. As a plugin, it runs again when a worker restarts."""

    name = "ballast-inputs"

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def setup(self, worker: Worker) -> None:
        locating.folder = Path(worker.local_directory).parent / self._folder

    def teardown(self, worker: Worker) -> None:
        locating.folder = None


def _listings(inputs: list[Path]) -> str | None:
    """The name, size and modification time of every file."""
    try:
        found = [(file, file.stat()) for path in inputs for file in files_in(path)]
    except OSError:
        return None
    return repr([(file, status.st_size, status.st_mtime_ns) for file, status in found])


async def _digests(inputs: list[Path], with_copies: bool) -> list[str | None]:
    return [await asyncio.to_thread(_digest, here(path) if with_copies else path) for path in inputs]


def _digest(path: Path) -> str | None:
    try:
        return digests([path])[0]
    except BallastError:
        return None


def _messages(path: Path) -> Iterator[list[_Piece]]:
    pieces: list[_Piece] = []
    room = _MESSAGE_BYTES
    for file in files_in(path):
        with file.open("rb") as opened:
            for offset in range(0, max(1, file.stat().st_size), _MESSAGE_BYTES):
                pieces.append((file, offset, opened.read(_MESSAGE_BYTES)))
                if (room := room - len(pieces[-1][2])) <= 0:
                    yield pieces
                    pieces, room = [], _MESSAGE_BYTES
    yield pieces


def _write(pieces: list[_Piece]) -> None:
    for path, offset, data in pieces:
        copy = locating.copy_of(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("ab" if offset else "wb") as file:
            file.write(data)


def _delete() -> None:
    if locating.folder:
        shutil.rmtree(locating.folder, ignore_errors=True)
