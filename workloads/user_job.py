"""The user's own job: a function that is called with the client."""

from __future__ import annotations

import inspect
import runpy
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

import pandas as pd
from dask.tokenize import tokenize
from distributed import Client
from pydantic import Field, ValidationInfo, field_validator, model_serializer

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.job_result import as_table
from dask_ballast.workloads.upkeep import import_all
from dask_ballast.workloads.workload import Settings, StepTimer, Workload

# The functions and classes that experiments written in Python pass as objects, keyed by their references.
_objects: dict[str, Any] = {}


def reference_to(value: Any) -> str:
    """Register a function or class, and return a reference to it.

    A function that is redefined, as in a notebook, keeps its reference. Lambdas and closures are told apart by their
    token.
    """
    name = getattr(value, "__qualname__", None) or f"{type(value).__name__}-{tokenize(value)[:6]}"
    unnamed = "<lambda>" in name or getattr(value, "__closure__", None)
    reference = f"<{getattr(value, '__module__', '')}>:{name}" + (f"-{tokenize(value)[:6]}" if unnamed else "")
    _objects[reference] = value
    return reference


def file_of(reference: str) -> list[Path]:
    return [] if reference in _objects else [Path(reference.rpartition(":")[0])]


def reference_in(folder: Path, reference: str) -> str:
    """``file.py:name``, with the file made absolute."""
    if reference in _objects:
        return reference
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError(f'write it as "file.py:name", not {reference!r}')
    return f"{folder.joinpath(file).absolute()}:{name}"


def resolve_reference(reference: str, info: ValidationInfo) -> str:
    return reference_in(Path((info.context or {}).get("folder", ".")), reference)


def load_reference(reference: str) -> tuple[Any, dict[str, Any]]:
    """The object that ``file.py:name`` names, and the file's other names.

    The file is run and not imported, so its functions are pickled whole and workers need no copy of it.
    """
    if reference in _objects:
        return _objects[reference], {}
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise BallastError(f"{file}: no such file; paths are relative to the experiment file")
    if (folder := str(Path(file).parent)) not in sys.path:
        sys.path.append(folder)
    try:
        names = runpy.run_path(file, run_name="ballast_job")
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        line = frames[-1].lineno if frames else getattr(error, "lineno", 1)
        raise BallastError(f"{file}, line {line}: {type(error).__name__}: {error}; correct the file") from None
    if name not in names:
        defined = [key for key, value in names.items() if getattr(value, "__module__", None) == "ballast_job"]
        raise BallastError(f"{file}: {unknown('name', name, defined)}")
    return names[name], names


class JobSettings(Settings):
    kind: Literal["python"]
    job: str
    size: Annotated[int | float, Field(gt=0, lt=1e18)] | None = None

    _resolved = field_validator("job")(resolve_reference)

    @model_serializer(mode="wrap")
    def _omit_unset_size(self, dump: Any) -> Any:
        """Omit an unset ``size``, so that the fingerprint matches runs that were stored without this key."""
        return {key: value for key, value in dump(self).items() if value is not None}


class UserJob(Workload):
    settings_type = JobSettings
    built_in = False

    def __init__(self, settings: JobSettings, seed: int) -> None:
        self._function, names = load_reference(settings.job)
        self._files = file_of(settings.job)
        self._modules = [value.__name__ for value in names.values() if isinstance(value, ModuleType)]
        self._size = [] if settings.size is None else [settings.size]
        try:
            inspect.signature(self._function).bind(None, *self._size)
        except TypeError:
            takes = "two arguments, the client and the size" if self._size else "one argument, the client"
            remedy = "" if self._size else "; to pass a second, give size"
            raise BallastError(f"{settings.job} must be a function that takes {takes}{remedy}") from None

    def inputs(self) -> list[Path]:
        """The job's file, and the modules in its folder that have been imported."""
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        beside = (file for own in self._files for file in own.parent.glob("*.py"))
        return [*self._files, *sorted(file for file in beside if str(file) in files)]

    def load(self, client: Client) -> None:
        client.run(import_all, self._modules)

    def run(self, client: Client, loaded: None, step: StepTimer) -> Any:
        job_thread = threading.get_ident()
        close: Any = client.close

        def guarded_close(*args: Any, **options: Any) -> Any:
            """Ignore the job's calls: the run is recorded through this client, and the cluster may be shared."""
            return None if threading.get_ident() == job_thread else close(*args, **options)

        client.close = client.shutdown = guarded_close  # type: ignore[method-assign]
        try:
            with client.as_current():
                return self._function(client, *self._size)
        finally:
            del client.close, client.shutdown

    def result(self, answer: Any) -> pd.DataFrame:
        return as_table(answer)
