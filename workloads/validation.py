"""Validates a table of an experiment file, and turns the first error into a message for the user."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.workload import Settings

_S = TypeVar("_S", bound=Settings)


def validated(model: type[_S], table: dict[str, Any], folder: Path, prefix: str) -> _S:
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
            owner = _owner(model, keys[:-1])
            known = [field.alias or name for name, field in owner.model_fields.items()]
            message = (f"{table_name}: " if table_name else "") + unknown("key", keys[-1], known)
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


def _owner(model: type[BaseModel], keys: list[str]) -> type[BaseModel]:
    for key in keys:
        if key in model.model_fields:
            model = next(_models(model.model_fields[key].annotation), model)
    return model


def _models(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models(inner)
