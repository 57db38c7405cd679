"""Turns ``where`` into a pyarrow expression, and refuses a value that does not suit its column."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.inputs.delimited import tidy
from dask_ballast.workloads.inputs.values import DATE_LIKE

_COMPARISONS = {
    "==": operator.eq, "=": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_SETS, _NULL_TESTS = ("in", "not in"), ("is null", "is not null")
Term = list[Any]


def alternatives(where: list[list[Any]]) -> list[list[Term]]:
    """Validate ``where``, and return it as an OR of ANDs. A flat list of terms is a single AND."""
    nested = all(entry and isinstance(entry[0], list) for entry in where)
    found = where if nested else [where]
    for term in (term for terms in found for term in terms):
        if not (isinstance(term, list) and len(term) > 1 and all(isinstance(part, str) for part in term[:2])):
            raise BallastError(f'where: cannot read {term!r:.60}; write a condition like ["carrier", "==", "UA"]')
        if (test := term[1].lower()) not in (known := [*_COMPARISONS, *_SETS, *_NULL_TESTS]):
            raise BallastError(f"where: {unknown('operator', term[1], known)}")
        if len(term) != 3 - (test in _NULL_TESTS) or (len(term) == 3 and isinstance(term[2], list) != (test in _SETS)):
            takes = "no value" if test in _NULL_TESTS else "a list" if test in _SETS else "one value"
            raise BallastError(f"where: {test!r} on column {term[0]!r} takes {takes}; correct {term!r:.60}")
    return found


def expression(found: list[list[Term]], fields: Mapping[str, pa.Field]) -> pc.Expression | None:
    """The filter, or None if there are no terms. ``fields`` is keyed by the column names as the terms spell them."""
    conjunctions = [reduce(operator.and_, (_test(term, fields[term[0]]) for term in terms)) for terms in found]
    return reduce(operator.or_, conjunctions) if conjunctions else None


def note(field: pa.Field, name: str) -> str:
    """An entry of the field's metadata, or ""."""
    return str((field.metadata or {}).get(name.encode(), b"").decode())


def _test(term: Term, field: pa.Field) -> pc.Expression:
    column, test = pc.field(field.name), term[1].lower()
    if test in _NULL_TESTS:
        return column.is_null() if test == "is null" else column.is_valid()
    if doubt := note(field, "doubt"):
        # Equality with text is allowed, except with an ISO date, which would not match the column's date format.
        given = term[2] if test in _SETS else [term[2]]
        dated = re.match(DATE_LIKE, note(field, "example")) and any(re.match(r"\d{4}-\d\d-", str(v)) for v in given)
        if test[0] in "<>" or dated or not all(isinstance(value, str) for value in given):
            raise BallastError(doubt)
    if test in _COMPARISONS:
        value = _value(term[2], field)
        if pa.types.is_integer(field.type) and pa.types.is_floating(value.type):
            column = column.cast(pa.float64(), safe=False)
        return _COMPARISONS[test](column, value)
    members = []
    for value in (_value(given, field) for given in term[2]):
        with suppress(pa.ArrowInvalid):  # the column cannot hold it, so no row has it
            members.append(value.cast(field.type))
    inside = column.isin(pa.array(members, field.type))
    # As in SQL, a null is neither in a list nor outside it.
    return inside if test == "in" else ~inside & column.is_valid()


def _value(given: Any, field: pa.Field) -> pa.Scalar:
    kind, types = field.type, pa.types
    number = type(given) in (int, float)
    with suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
        if types.is_integer(kind) and number:
            with suppress(ValueError, OverflowError):  # outside the column's range, it is compared as a float
                if given == int(given):
                    return pa.scalar(int(given), kind)
            return pa.scalar(float(given))
        if types.is_floating(kind) and number:
            return pa.scalar(float(given), kind)
        if types.is_decimal(kind) and number:
            return pa.scalar(Decimal(str(given)))
        if _is_text(kind) and type(given) is str:
            return pa.scalar(tidy(given) if note(field, "rows") else given, kind)  # normalised like a text file's cells
        if types.is_boolean(kind) and type(given) is bool:
            return pa.scalar(given, kind)
        if types.is_temporal(kind) and isinstance(given, str | date | time):
            return _moment(str(given), kind)
    example = note(field, "example")
    holds = "text" + f" (such as {example!r:.40})" * bool(example) if _is_text(kind) else f"values of type {kind}"
    raise BallastError(f"where: column {field.name!r} holds {holds}, and {given!r:.40} is not one; correct the value")


def _moment(text: str, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_date(kind):
        return pa.scalar(date.fromisoformat(text), kind)
    if pa.types.is_time(kind):
        return pa.scalar(time.fromisoformat(text), kind)
    moment = pa.scalar(datetime.fromisoformat(text))
    if not pa.types.is_timestamp(kind) or (moment.type.tz and not kind.tz):
        raise ValueError(text)
    # A time without a zone is taken to be in the column's zone.
    return (pc.assume_timezone(moment, kind.tz) if kind.tz and not moment.type.tz else moment).cast(kind)


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
