"""Give a key another type without changing its value, or refuse."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpilb.arrays.types import is_text
from mpilb.errors import InputError
from mpilb.operators.key_types import KeyColumn

_HEX = np.frombuffer(bytes(range(256)).hex().encode(), "S2")
_ANY_NUMBER = pa.decimal256(76, 38)
_TRAILING_ZEROS = r"(?:\.0+|(\.\d*[1-9])0+)($|Z|[-+]\d{4})"


def convert(column: pa.Array, kind: pa.DataType, key: KeyColumn) -> pa.Array:
    """Names the first value that would change."""
    if column.type == kind:
        return column
    name = f"key '{key.name}' of {key.origin}"
    try:
        return _cast(column, kind)
    except pa.ArrowNotImplementedError:
        raise InputError(f"{name} is {column.type}, which cannot become {kind}") from None
    except pa.ArrowInvalid:
        pass
    while len(column) > 1:
        half = len(column) // 2
        try:
            _cast(column[:half], kind)
            column = column[half:]
        except pa.ArrowInvalid:
            column = column[:half]
    raise InputError(
        f"{name} has the value {str(column[0])[:80]!r}, which is not exactly a {kind}. "
        "--key-type names the type to compare keys in."
    )


def uuid_text(column: pa.Array) -> pa.Array:
    raw = np.frombuffer(column.storage.buffers()[1] or b"", np.uint8)[16 * column.offset :]
    digits = _HEX[raw[: 16 * len(column)]].view(np.uint8).reshape(-1, 32)
    text = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    spelled = pa.Array.from_buffers(pa.binary(36), len(column), [None, pa.py_buffer(text)])
    return pc.if_else(column.storage.is_valid(), spelled.cast(pa.string()), None)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    own = column.type
    if types.is_null(own) or types.is_binary(kind) or types.is_large_binary(kind):
        return column.cast(kind)
    if is_text(kind):
        return _spelled(column).cast(kind)
    if is_text(own):
        return _parsed(column, kind)
    if types.is_temporal(own) != types.is_temporal(kind):
        raise pa.ArrowNotImplementedError  # The number would depend on the unit.
    if types.is_integer(own) and types.is_decimal(kind):
        return column.cast(pa.decimal128(20, 0)).cast(kind)
    cast = column.cast(kind)
    # Arrow's checks let these round.
    if types.is_floating(own) or types.is_boolean(kind) or types.is_date(kind):
        _require(pc.or_(pc.equal(cast.cast(own), column), pc.not_equal(column, column)))
    elif types.is_decimal(own) and types.is_floating(kind):
        return _parsed(_spelled(column), kind)
    return cast


def _spelled(column: pa.Array) -> pa.Array:
    """Equal values are spelled alike, whatever their type: 7.0 as 7, and 1.50 as 1.5."""
    own = column.type
    if own == pa.uuid():
        return uuid_text(column)
    if types.is_floating(own):
        wide = column.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), 2.0**63))
        whole = pc.if_else(is_whole, wide, 0).cast(pa.int64(), safe=False)
        return pc.if_else(is_whole, whole.cast(pa.string()), column.cast(pa.string()))
    if types.is_decimal(own) or types.is_timestamp(own) or types.is_time(own):
        return pc.replace_substring_regex(column.cast(pa.string()), _TRAILING_ZEROS, r"\1\2")
    return column if is_text(own) else column.cast(pa.string())


def _parsed(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if types.is_integer(kind) and pc.all(pc.ascii_is_decimal(text)).as_py():
        return text.cast(kind)
    text = pc.utf8_trim_whitespace(text.cast(pa.string()))
    text = pc.if_else(pc.equal(text, ""), None, text)
    if types.is_integer(kind):
        _require(pc.invert(pc.is_in(pc.utf8_slice_codeunits(text, 1, 2), pa.array(["x", "X"]))))
        try:
            return text.cast(kind)
        except pa.ArrowInvalid:  # Perhaps 17850.0, +3 or 1e3.
            return text.cast(_ANY_NUMBER).cast(kind)
    if types.is_floating(kind):
        # A fraction stands for the nearest float, but a whole number, such as an id, for itself.
        whole = text.filter(pc.match_substring_regex(text, r"^[-+]?\d{4,38}$"))
        exact = pa.decimal256(76, 0)
        _require(pc.equal(whole.cast(kind).cast(pa.float64()).cast(exact), whole.cast(exact)))
    elif types.is_date(kind):
        return _cast(text.cast(pa.timestamp("us")), kind)
    elif types.is_time(kind):
        instants = pc.binary_join_element_wise("1970-01-01", text, " ").cast(pa.timestamp("ns"))
        return instants.cast(pa.time64("ns")).cast(kind)
    return text.cast(kind)


def _require(conditions: pa.Array) -> None:
    if pc.all(conditions).as_py() is False:
        raise pa.ArrowInvalid("a value would change")
