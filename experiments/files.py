"""Reads an experiment file into the variants that it describes."""

from __future__ import annotations

import importlib
import itertools
import math
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from dask.utils import parse_timedelta
from pydantic import BaseModel, Field, ValidationError, field_validator

from dask_ballast.experiments.shapes import Shape, describe_shape, parse_shape
from dask_ballast.mapping.registry import resolve
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.workload import Settings, Workload

MAX_RUNS = 100_000
_MAX_FILE_BYTES = 50_000_000
# Imported when named, since each brings heavy libraries of its own.
_WORKLOADS = {"graph": ("graph.workload", "Graph"), "queries": ("text.workload", "Queries"), "python": ("job", "Job")}
_S = TypeVar("_S", bound=Settings)


class _Cluster(Settings):
    workers: Any = None
    address: str | None = None


class _File(Settings):
    name: str | None = Field(None, min_length=1, max_length=200)
    repeats: int = Field(1, ge=1, le=MAX_RUNS)
    seed: int = Field(0, ge=0)
    timeout: Any = 3600.0
    schedule: str | None = None
    strategy: str = "dask"
    profile: str | None = None
    cluster: _Cluster = _Cluster()
    workload: dict[str, Any]
    sweep: dict[str, list[Any]] = Field(default_factory=dict)

    @field_validator("timeout")
    @classmethod
    def _in_seconds(cls, given: Any) -> float:
        try:
            seconds = float(parse_timedelta(given))
        except (ValueError, KeyError, TypeError, AttributeError, IndexError):
            seconds = 0
        if not 0 < seconds < 1e8:
            raise ValueError(f'cannot read {given!r} as a time; write it like "90s" or "10m"')
        return seconds


@dataclass(frozen=True)
class Variant:
    # The swept keys and their values here, as the store lists them.
    swept: dict[str, Any]
    strategy: str
    shape: Shape | None
    workload: Workload
    settings: dict[str, Any]

    @property
    def label(self) -> str:
        return ", ".join([self.strategy, *(f"{key}={value}" for key, value in self.swept.items())])


@dataclass(frozen=True)
class Experiment:
    name: str
    repeats: int
    seed: int
    timeout_seconds: float
    address: str | None
    profile: str | None
    variants: list[Variant]


def read_experiment(path: Path) -> Experiment:
    """Everything that can be checked without a cluster is checked here, input files included."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BallastError(f"{path}: is over 50 MB, so not an experiment file; name a .toml file")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BallastError(f"{path}: {error.strerror}; name an experiment file") from None
    except UnicodeDecodeError:
        raise BallastError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BallastError(f"{path}: is not valid TOML: {error}; correct it there") from None
    try:
        return build_experiment(document, path.absolute().parent, path.stem)
    except BallastError as error:
        # A message about an input file names that file already.
        raise (
            error if Path(re.split("[,:]", str(error))[0]).is_absolute() else BallastError(f"{path}: {error}")
        ) from None


def build_experiment(document: dict[str, Any], folder: Path, default_name: str) -> Experiment:
    file = _validated(_File, document, folder, "")
    if bool(file.cluster.address) == (file.cluster.workers is not None or "workers" in file.sweep):
        raise BallastError('cluster: give either workers = ["1GB", "2GB"] or address = "tcp://host:8786"')
    for key, values in file.sweep.items():
        if not values:
            raise BallastError(f"sweep.{key}: is empty; list a value or remove the key")
    if (runs := file.repeats * math.prod(map(len, file.sweep.values()))) > MAX_RUNS:
        raise BallastError(f"sweep: makes {runs:,} runs, and the limit is {MAX_RUNS:,}; split the experiment")
    combinations = [dict(zip(file.sweep, values, strict=True)) for values in itertools.product(*file.sweep.values())]
    # All the cheap checks come before the first input file is read.
    drafts = [_draft(file, combination, folder) for combination in combinations]
    workloads: dict[str, Workload] = {}
    variants = []
    for swept, strategy, shape, kind, settings in drafts:
        if (key := settings.model_dump_json()) not in workloads:
            workloads[key] = kind(settings, file.seed)
        if shape:
            workloads[key].check_workers([f"w{index}" for index in range(len(shape))])
        kept = {
            "workload": settings.model_dump(mode="json"),
            "workers": shape and describe_shape(shape),
            "address": file.cluster.address,
        } | file.model_dump(include={"seed", "repeats", "profile", "schedule"})
        variants.append(Variant(swept, strategy, shape, workloads[key], kept))
    return Experiment(
        file.name or default_name,
        file.repeats,
        file.seed,
        file.timeout,
        file.cluster.address,
        file.profile,
        variants,
    )


def _draft(
    file: _File, combination: dict[str, Any], folder: Path
) -> tuple[dict[str, Any], str, Shape | None, type[Workload], Settings]:
    keys = dict(combination)
    strategy = keys.pop("strategy", file.strategy)
    resolve(strategy)
    swept = {key: value if isinstance(value, str | int | float) else str(value) for key, value in keys.items()}
    workers = keys.pop("workers", file.cluster.workers)
    shape = None if workers is None else parse_shape(workers)
    if shape and "workers" in swept:
        swept["workers"] = describe_shape(shape)
    name = keys.get("kind", file.workload.get("kind"))
    if not isinstance(name, str):
        raise BallastError(f"workload.kind: is missing; give one of {', '.join(_WORKLOADS)}")
    if name not in _WORKLOADS:
        raise BallastError(f"workload.kind: {unknown('kind', name, _WORKLOADS)}")
    module, class_name = _WORKLOADS[name]
    kind: type[Workload] = getattr(importlib.import_module(f"dask_ballast.workloads.{module}"), class_name)
    if stray := keys.keys() - kind.settings_type.model_fields.keys():
        known = ["strategy", "workers", *kind.settings_type.model_fields]
        raise BallastError(f"sweep: {unknown('key', min(stray), known)}")
    return (
        swept,
        strategy,
        shape,
        kind,
        _validated(kind.settings_type, file.workload | keys, folder, "workload."),
    )


def _validated(model: type[_S], table: dict[str, Any], folder: Path, prefix: str) -> _S:
    try:
        return model.model_validate(table, context={"folder": folder})
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    keys = [str(key) for key in error["loc"] if not str(key).startswith("(")]
    place, given = prefix + ".".join(keys), error["input"]
    match error["type"]:
        case "extra_forbidden":
            table_name = place.rpartition(".")[0]
            owner = model if len(keys) == 1 else next(_models(model.model_fields[keys[0]].annotation), model)
            message = (f"{table_name}: " if table_name else "") + unknown("key", keys[-1], owner.model_fields)
        case "missing":
            message = f"{place}: is missing; add it"
        case "literal_error":
            choices = re.findall("'(.*?)'", error["ctx"]["expected"])
            message = f"{place}: {unknown('value', str(given), choices)}"
        case "value_error":
            message = f"{place}: {error['ctx']['error']}"
        case "union_tag_invalid" | "path_type":
            message = f"{place}: {given!r:.60} is not of a form that this key takes; see docs/experiments.md"
        case _:
            message = f"{place}: {error['msg'].replace('Input should', 'must')}, not {given!r:.60}"
    raise BallastError(message)


def _models(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)
