"""Decide how two key columns of different types are compared, and what type holds them both."""

import re
from typing import NamedTuple

import pyarrow as pa
from pyarrow import types

from mpilb.arrays.types import is_bytes, is_text, plain_type, promoted
from mpilb.errors import InputError
from mpilb.formats.database import KEY_MARK

PADDED = pa.large_string()
"""The form of text whose trailing spaces do not count."""

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9
_MOST_DIGITS = 76
_ALIASES = {"text": "string", "int": "int64", "integer": "int64", "date": "date32"}
_ALIASES |= {"float": "float64", "timestamp": "timestamp[us]"}
_DECIMAL = re.compile(r"decimal(?:128|256)?\((\d{1,2}), *(\d{1,2})\)")
_ZONED = re.compile(r"timestamp\[(s|ms|us|ns), *(?:tz=)?([\w/+:-]+)\]")


class KeyColumn(NamedTuple):
    """One side's column. It is converted to `value_type`, and then compared as `form`.

    A value that `form` cannot hold has no equal on the other side.
    """

    name: str
    value_type: pa.DataType
    form: pa.DataType
    origin: str


class KeyPair(NamedTuple):
    left: KeyColumn
    right: KeyColumn
    common_type: pa.DataType


def parse_type(name: str) -> pa.DataType:
    name = name.strip()
    try:
        if decimal := _DECIMAL.fullmatch(name.lower()):
            return _decimal(int(decimal[1]) - int(decimal[2]), int(decimal[2]))
        if zoned := _ZONED.fullmatch(name):
            pa.scalar(0, pa.timestamp(zoned[1], zoned[2])).cast(pa.string())  # tries the zone
            return pa.timestamp(zoned[1], zoned[2])
        return pa.type_for_alias(_ALIASES.get(name.lower(), name.lower()))
    except ValueError:
        raise InputError(
            f"--key-type {name} is not a type. Some are string, int64, float64, decimal(18,2), "
            "date, timestamp[us] and timestamp[us, UTC]."
        ) from None


def pair_keys(
    left: pa.Field,
    right: pa.Field,
    untyped: tuple[bool, bool],
    key_type: pa.DataType | None,
    origins: tuple[str, str],
) -> KeyPair:
    """A side is `untyped` if its cells have no type of their own, as in CSV."""
    kinds = [key_type or plain_type(left.type), key_type or plain_type(right.type)]
    for own, other in ((0, 1), (1, 0)):
        if types.is_null(kinds[own]) or (untyped[own] and not untyped[other] and not key_type):
            kinds[own] = kinds[other] if types.is_null(kinds[own]) else _parsed_as(kinds[other])
    compared = _compare(*kinds) or _compare(*reversed(kinds))
    if compared is None:
        raise InputError(
            f"key '{left.name}' is {left.type} in {origins[0]}, and '{right.name}' is {right.type} "
            f"in {origins[1]}. They cannot be compared without guessing: cast both with --key-type."
        )
    form, common = compared
    if all(map(is_text, kinds)):
        marks = [(field.metadata or {}).get(KEY_MARK.encode()) for field in (left, right)]
        form = pa.uuid() if b"uuid" in marks else PADDED if b"character" in marks else form
    return KeyPair(
        KeyColumn(left.name, kinds[0], form, origins[0]),
        KeyColumn(right.name, kinds[1], form, origins[1]),
        common,
    )


def tick_ns(kind: pa.DataType) -> int:
    """The length of a step of a temporal type."""
    if types.is_date(kind):
        return _DAY if types.is_date32(kind) else _NANOSECONDS["ms"]
    return _NANOSECONDS[kind.unit]


def _parsed_as(kind: pa.DataType) -> pa.DataType:
    """Wide enough that text which is merely beyond the other side's range still parses."""
    if types.is_integer(kind):
        return pa.decimal128(20, 0) if kind == pa.uint64() else pa.int64()
    if types.is_decimal(kind):
        digits, scale = max(kind.precision - kind.scale, 20), max(kind.scale, 18)
        return _decimal(digits, scale) if digits + scale <= _MOST_DIGITS else kind
    if types.is_time(kind):
        return pa.time64("ns")
    if types.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz)
    return pa.string() if is_bytes(kind) or kind == pa.uuid() or types.is_null(kind) else kind


def _compare(a: pa.DataType, b: pa.DataType) -> tuple[pa.DataType, pa.DataType] | None:
    """The form and the common type, if there is a rule for the types in this order."""
    if types.is_integer(a) and types.is_integer(b):
        mixed = pa.uint64() in (a, b) and any(map(types.is_signed_integer, (a, b)))
        form = pa.uint64() if pa.uint64() in (a, b) else pa.int64()
        return form, pa.decimal128(20, 0) if mixed else promoted(a, b)
    if types.is_integer(a) and types.is_floating(b):
        return (a if a == pa.uint64() else pa.int64()), pa.float64()
    if types.is_floating(a) and types.is_floating(b):
        return pa.float64(), promoted(a, b)
    if types.is_decimal(a) and (types.is_decimal(b) or types.is_integer(b)):
        digits, scale = (b.precision - b.scale, b.scale) if types.is_decimal(b) else (20, 0)
        digits, scale = max(digits, a.precision - a.scale), max(scale, a.scale, 0)
        return (_decimal(digits, scale),) * 2 if digits + scale <= _MOST_DIGITS else None
    if _temporal_kind(a) and _temporal_kind(a) == _temporal_kind(b):
        fine, coarse = sorted((a, b), key=lambda kind: (tick_ns(kind), types.is_date(kind)))
        zone = getattr(a, "tz", None)
        return coarse, pa.timestamp(fine.unit, zone) if zone else fine
    if a == pa.uuid() and is_text(b):
        return pa.uuid(), b
    if is_bytes(a) and is_bytes(b):
        return pa.large_binary(), promoted(a, b)
    if a == b and (a == pa.uuid() or types.is_boolean(a) or types.is_null(a)):
        return a, a
    return None


def _temporal_kind(kind: pa.DataType) -> str:
    if types.is_timestamp(kind) or types.is_date(kind):
        return "instant" if getattr(kind, "tz", None) else "calendar"
    return "time" if types.is_time(kind) else "duration" if types.is_duration(kind) else ""


def _decimal(digits: int, scale: int) -> pa.DataType:
    return (pa.decimal128 if digits + scale <= 38 else pa.decimal256)(digits + scale, scale)
