"""Finds an input on this host: the client's own file, or the copy that was shipped here."""

from __future__ import annotations

from pathlib import Path

# On a worker, the folder that holds the copies.
folder: Path | None = None


def here(path: Path) -> Path:
    """Where this process can read the client's ``path``."""
    copy = copy_of(path) if folder else path
    return copy if copy.exists() else path


def copy_of(path: Path) -> Path:
    assert folder
    return folder.joinpath(*("_up_" if part == ".." else part for part in path.parts[1:]))


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def stamp(*paths: Path) -> int:
    """A cache key that changes when one of these files does, or a file in one of these folders."""
    found = [(file.name, file.stat()) for path in paths for file in files_in(path) if file.exists()]
    return hash(tuple((name, status.st_mtime_ns, status.st_size) for name, status in found))


def parquet_files(path: Path) -> list[Path]:
    """The data files, without those such as _metadata and _temporary/ that Dask and Spark write into a folder."""
    return [file for file in files_in(path) if not any(map(_is_hidden, file.relative_to(path).parts))]


def _is_hidden(name: str) -> bool:
    """As Spark has it, a partition's folder such as _day=1 is not."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
