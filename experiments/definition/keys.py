"""The pydantic models of an experiment file's keys. Each workload validates its own keys."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dask_ballast.analysis.export.formats import FORMATS
from dask_ballast.experiments.definition.timetable import parse_cron, parse_zone
from dask_ballast.store.durations import seconds_of
from dask_ballast.store.errors import unknown
from dask_ballast.workloads.workload import InputPath, Settings

MAX_RUNS = 100_000


def _share(given: Any) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?\s*%", str(given)):
        raise ValueError(f'cannot read {given!r}; write it like "10%"')
    return float(given.rstrip("% ")) / 100


Seconds = Annotated[float, BeforeValidator(seconds_of), Field(lt=1e8)]


class Tls(Settings):
    ca_file: InputPath
    cert: InputPath
    key: InputPath | None = None


class WorkerKind(Settings):
    options: dict[str, Any]
    scale: int = Field(default=0, ge=0)


class Adapt(Settings):
    minimum: int = Field(default=0, ge=0)
    maximum: int = Field(ge=1)


class ClusterKeys(Settings):
    workers: Any = None
    address: str | None = None
    scheduler_file: InputPath | None = None
    tls: Tls | None = None
    class_name: str | None = Field(default=None, alias="class")
    options: dict[str, Any] = Field(default_factory=dict)
    scale: int | None = Field(default=None, ge=1)
    wait: Seconds | None = None
    kinds: list[WorkerKind] = Field(default_factory=list, max_length=100)
    adapt: Adapt | None = None

    @property
    def borrowed(self) -> bool:
        """Whether the cluster runs already, and is not started by Ballast."""
        return bool(self.address or self.scheduler_file)

    @property
    def size(self) -> object:
        """The cluster's scale, for a variant's fingerprint. Options are left out, since they may hold secrets."""
        if self.kinds or self.adapt:
            return [self.scale, [kind.scale for kind in self.kinds], self.adapt and self.adapt.model_dump()]
        return self.scale

    @model_validator(mode="after")
    def _check_combination(self) -> ClusterKeys:
        if self.tls and not self.borrowed:
            raise ValueError("tls is for an address or a scheduler_file; add one, or remove it")
        if self.options and not self.class_name:
            raise ValueError("options are for a class; add one, or remove them")
        if (self.kinds or self.adapt) and not self.class_name:
            raise ValueError("kinds and adapt are for a class; add one, or remove them")
        if self.adapt and self.adapt.minimum > self.adapt.maximum:
            raise ValueError("adapt's minimum is above its maximum; correct one of them")
        if self.scale and not (self.class_name or self.borrowed):
            raise ValueError("scale is for a class or a running cluster; list local workers under workers")
        return self


class Fault(Settings):
    kind: Literal["kill", "pause", "slow"]
    worker: str
    at: Seconds
    lasts: Seconds | None = None
    factor: float = Field(default=4.0, gt=1, le=1000)


class FileKeys(Settings):
    name: str | None = Field(default=None, min_length=1, max_length=200)
    repeats: int = Field(default=1, ge=1, le=MAX_RUNS)
    seed: int = Field(default=0, ge=0)
    timeout: Seconds = Field(default=3600.0, gt=0)
    schedule: str | None = None
    timezone: str | None = None
    exports: list[str] = Field(default_factory=list)
    tolerance: Annotated[float, BeforeValidator(_share)] = 0.2
    strategy: Any = "dask"
    parameters: dict[str, Any] = Field(default_factory=dict)
    profile: str | None = None
    cluster: ClusterKeys = ClusterKeys()
    faults: list[Fault] = Field(default_factory=list, max_length=1000)
    workload: dict[str, Any]
    sweep: dict[str, list[Any]] = Field(default_factory=dict)

    @field_validator("sweep", mode="before")
    @classmethod
    def _with_dotted_keys(cls, given: Any) -> Any:
        """TOML reads ``parameters.share = [1, 2]`` as a table."""
        if not (isinstance(given, dict) and isinstance(inner := given.get("parameters"), dict)):
            return given
        others = {key: values for key, values in given.items() if key != "parameters"}
        return others | {f"parameters.{name}": values for name, values in inner.items()}

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, given: str) -> str:
        return parse_cron(given)

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, given: str) -> str:
        parse_zone(given)
        return given

    @field_validator("exports")
    @classmethod
    def _are_formats(cls, given: list[str]) -> list[str]:
        if stray := set(given) - FORMATS.keys():
            raise ValueError(unknown("format", min(stray), FORMATS))
        return given
