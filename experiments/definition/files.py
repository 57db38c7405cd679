"""Reads an experiment file into the variants that it describes."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import pkgutil
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dask_ballast.experiments.definition.keys import MAX_RUNS, ClusterKeys, Fault, FileKeys
from dask_ballast.experiments.definition.strategies import Chosen, choose
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.provenance import without_folders
from dask_ballast.store.schema import Shape
from dask_ballast.store.shapes import parse_shape
from dask_ballast.store.units import describe_shape
from dask_ballast.workloads.inputs.digests import digests
from dask_ballast.workloads.registry import WORKLOADS
from dask_ballast.workloads.validation import validated
from dask_ballast.workloads.workload import Settings, Workload

_MAX_FILE_BYTES = 50_000_000
# A variant before its input is read: its swept keys, strategy, shape, kind of workload and settings.
_Draft = tuple[dict[str, Any], Chosen, Shape | None, type[Workload], Settings]


@dataclass(frozen=True)
class Variant:
    # The swept keys and their values here, as the store lists them.
    swept: dict[str, Any]
    strategy: str
    shape: Shape | None
    workload: Workload
    settings: dict[str, Any]
    inputs: list[str]
    # A hash of all that affects a run's result. ``--resume`` reuses a stored run only if this matches.
    fingerprint: str
    # The strategy itself, where it is the user's own.
    own_strategy: Strategy | None = None

    @property
    def label(self) -> str:
        return ", ".join([self.strategy, *(f"{key}={value}" for key, value in self.swept.items())])


@dataclass(frozen=True)
class Experiment:
    name: str
    repeats: int
    seed: int
    timeout_seconds: float
    cluster: ClusterKeys
    profile: str | None
    faults: list[Fault]
    exports: list[str]
    variants: list[Variant]


def read_experiment(path: Path) -> Experiment:
    """Everything that can be checked without a cluster is checked here, input files included."""
    document = _document(path)
    with _errors_prefixed(path):
        return build_experiment(document, path.absolute().parent, path.stem)


def read_keys(path: Path) -> FileKeys:
    """Validate only the file's own keys, without reading inputs or importing a job."""
    document = _document(path)
    with _errors_prefixed(path):
        return validated(FileKeys, document, path.absolute().parent, "")


def _document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BallastError(f"{path}: is over 50 MB, so not an experiment file; name a .toml file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BallastError(f"{path}: {error.strerror}; name an experiment file") from None
    except UnicodeDecodeError:
        raise BallastError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BallastError(f"{path}: is not valid TOML: {error}; correct it there") from None


@contextmanager
def _errors_prefixed(path: Path) -> Iterator[None]:
    """Prefix the message of a ``BallastError`` with the experiment file's path."""
    try:
        yield
    except BallastError as error:
        # A message about an input file names that file already.
        raise (
            error if Path(re.split("[,:]", str(error))[0]).is_absolute() else BallastError(f"{path}: {error}")
        ) from None


def build_experiment(document: dict[str, Any], folder: Path, default_name: str) -> Experiment:
    file = validated(FileKeys, document, folder, "")
    _check_across_keys(file)
    combinations = [dict(zip(file.sweep, values, strict=True)) for values in itertools.product(*file.sweep.values())]
    # All the cheap checks come before the first input file is read.
    drafts = [_draft(file, combination, folder) for combination in combinations]
    has_parameters = file.parameters or any(key.startswith("parameters.") for key in file.sweep)
    if has_parameters and not any(draft[1].own for draft in drafts):
        raise BallastError('parameters: are for a strategy of your own; name one, as in strategy = "mine.py:Class"')
    drafts = _label_parameters(drafts)
    workloads: dict[str, Workload] = {}
    variants = []
    for swept, chosen, shape, kind, settings in drafts:
        if (key := f"{settings.model_dump_json()} {shape if kind.shapes_cluster else None}") not in workloads:
            workloads[key] = kind(settings, file.seed)
        workload, given = workloads[key], shape
        if shape:
            shape = workload.reshape(shape)
            names = [f"w{index}" for index in range(len(shape))]
            workload.check_workers(names)
            check_faults(file.faults, names)
        # A class's options are not stored: they may hold secrets, as may the start of an address.
        stored_settings = {
            "workload": settings.model_dump(mode="json"),
            "workers": shape and describe_shape(shape),
            "address": file.cluster.address and re.sub(r"[^/]*@", "", file.cluster.address),
            "class": file.cluster.class_name,
        } | file.model_dump(include={"seed", "profile", "timeout", "faults"})
        if given and kind.shapes_cluster:
            stored_settings["given_workers"] = [asdict(worker) for worker in given]
        stored_settings |= {"parameters": chosen.parameters} if chosen.own else {}
        strategy, inputs = chosen.name, digests(workload.inputs())
        portable = stored_settings | {"workload": without_folders(settings.model_dump(mode="json"))}
        identity = json.dumps(
            [swept, strategy, portable, inputs, repr(shape), file.cluster.size, *digests(chosen.files)],
            sort_keys=True,
            default=str,
        )
        stored_settings |= {"repeats": file.repeats, "schedule": file.schedule, "tolerance": file.tolerance}
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:32]
        variants.append(Variant(swept, strategy, shape, workload, stored_settings, inputs, fingerprint, chosen.own))
    return Experiment(
        file.name or default_name, file.repeats, file.seed, file.timeout, file.cluster, file.profile,
        file.faults, file.exports, variants,
    )  # fmt: skip


def check_faults(faults: Sequence[Fault], names: list[str]) -> None:
    for fault in faults:
        if fault.worker not in names:
            raise BallastError(f"faults: {unknown('worker', fault.worker, names)}")


def _check_across_keys(file: FileKeys) -> None:
    cluster = file.cluster
    local = cluster.workers is not None or "workers" in file.sweep
    if sum(map(bool, (local, cluster.address, cluster.scheduler_file, cluster.class_name))) != 1:
        raise BallastError(
            'cluster: give either workers = ["1GB", "2GB"] or address = "tcp://host:8786", or scheduler_file, or class'
        )
    if file.faults and cluster.borrowed:
        raise BallastError("faults: are only for a cluster that Ballast starts; remove them, or give cluster.workers")
    if "trec" in file.exports and "queries" not in file.sweep.get("kind", [file.workload.get("kind")]):
        raise BallastError('exports: "trec" holds answers to queries, and this workload has none; remove it')
    for key, values in file.sweep.items():
        if not values:
            raise BallastError(f"sweep.{key}: is empty; list a value or remove the key")
    if (runs := file.repeats * math.prod(map(len, file.sweep.values()))) > MAX_RUNS:
        raise BallastError(f"sweep: makes {runs:,} runs, and the limit is {MAX_RUNS:,}; split the experiment")


def _label_parameters(drafts: list[_Draft]) -> list[_Draft]:
    """Label each draft with the strategy parameters that vary.

    A strategy that takes none of the swept parameters runs once, and not once per value.
    """
    values: dict[tuple[str, str], set[str]] = {}
    for _, chosen, *_ in drafts:
        for name, value in chosen.parameters.items():
            values.setdefault((chosen.name, name), set()).add(repr(value))
    found: list[_Draft] = []
    for swept, chosen, *rest in drafts:
        varied = {name: value for name, value in chosen.parameters.items() if len(values[chosen.name, name]) > 1}
        labelled = {key: value for key, value in swept.items() if not key.startswith("parameters.")}
        labelled |= {f"parameters.{name}": _label(value) for name, value in varied.items()}
        if labelled.keys() == swept.keys() or not any(
            (labelled, chosen.name) == (draft[0], draft[1].name) for draft in found
        ):
            found.append((labelled, chosen, *rest))  # type: ignore[arg-type]
    return found


def _label(value: Any) -> Any:
    """A swept value as it is stored. A DataFrame's file is named without its folder, which is temporary."""
    if isinstance(value, str) and re.search(r"DataFrame-\w{8}\.parquet$", value):
        return Path(value).stem
    return value if isinstance(value, str | int | float) else str(value)


def _draft(file: FileKeys, combination: dict[str, Any], folder: Path) -> _Draft:
    keys = dict(combination)
    given = keys.pop("strategy", file.strategy)
    swept = {key: _label(value) for key, value in keys.items()}
    parameters = {key.removeprefix("parameters."): keys.pop(key) for key in swept if key.startswith("parameters.")}
    strategy = choose(given, file.parameters | parameters, folder)
    workers = keys.pop("workers", file.cluster.workers)
    shape = None if workers is None else parse_shape(workers)
    if shape and "workers" in swept:
        swept["workers"] = describe_shape(shape)
    name = keys.get("kind", file.workload.get("kind"))
    if not isinstance(name, str):
        raise BallastError(f"workload.kind: is missing; give one of {', '.join(WORKLOADS)}")
    if name not in WORKLOADS:
        raise BallastError(f"workload.kind: {unknown('kind', name, WORKLOADS)}")
    kind: type[Workload] = pkgutil.resolve_name(WORKLOADS[name].workload)
    if stray := keys.keys() - kind.settings_type.model_fields.keys():
        known = ["strategy", "workers", *kind.settings_type.model_fields]
        raise BallastError(f"sweep: {unknown('key', min(stray), known)}")
    return swept, strategy, shape, kind, validated(kind.settings_type, file.workload | keys, folder, "workload.")
