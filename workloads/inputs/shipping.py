"""Copies input files to the hosts whose workers cannot see them."""

from __future__ import annotations

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from distributed import Client, Worker, WorkerPlugin

from dask_ballast.workloads.inputs import locating
from dask_ballast.workloads.inputs.locating import files_in, here

_MESSAGE_BYTES, _PROBED_BYTES = 32 * 2**20, 2**16
_FOLDER = f"ballast-inputs-{secrets.token_hex(4)}"
_Piece = tuple[Path, int, bytes]


def ship(client: Client, inputs: list[Path]) -> bool:
    """Copy the inputs to the hosts that lack them. Returns whether any host has copies."""
    wanted = [_signature(path) for path in inputs]
    if not inputs or all(found == wanted for found in client.run(_signatures, inputs, False).values()):
        return False
    client.register_plugin(_InputFolderPlugin(_FOLDER))
    for address in client.nthreads():
        # Asked one by one, since the workers of a host share a copy.
        found = client.run(_signatures, inputs, True, workers=[address])[address]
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


def _signatures(inputs: list[Path], with_copies: bool) -> list[str | None]:
    return [_signature(here(path) if with_copies else path) for path in inputs]


def _signature(path: Path) -> str | None:
    """A cheap hash of each file's size, start and end, to tell the client's file from another at the same path."""
    digest = hashlib.blake2b()
    try:
        for file in files_in(path):
            size = file.stat().st_size
            with file.open("rb") as opened:
                digest.update(f"{file.relative_to(path)} {size}".encode() + opened.read(_PROBED_BYTES))
                opened.seek(max(0, size - _PROBED_BYTES))
                digest.update(opened.read())
    except OSError:
        return None
    return digest.hexdigest()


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
