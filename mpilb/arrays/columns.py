"""Single arrays: as kernels see them, gathered by row, and in one form for each value."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.arrays.types import has_offsets, plain_type

_GLANCE_ROWS = 1 << 14


class Strings(NamedTuple):
    """String `n` is `text[offsets[n] : offsets[n + 1]]`. Both are views of Arrow's buffers."""

    offsets: np.ndarray
    text: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> "Strings":
        _, offsets, text = column.buffers()
        width = np.int32 if column.type in (pa.string(), pa.binary()) else np.int64
        ends = np.frombuffer(offsets or bytes(8), width)[column.offset :][: len(column) + 1]
        return cls(ends, np.frombuffer(text or b"", np.uint8))


def take(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """The rows have to exist. Arrow's own `take` is several times slower on scattered strings."""
    if not has_offsets(column.type):
        return pc.take(column, rows, boundscheck=False)
    offsets, text = Strings.of(column)
    starts, ends = np.empty((2, len(rows) + 1), offsets.dtype)
    size = kernels.strings.locate(offsets, rows.astype(np.int32, copy=False), starts, ends)
    if size != ends[-1]:
        raise pa.ArrowCapacityError("a batch's strings have passed 2 GiB")
    taken = pa.allocate_buffer(size + kernels.machine.LANES)
    kernels.strings.gather(text, starts, ends, np.frombuffer(taken, np.uint8))
    valid = take(column.is_valid(), rows).buffers()[1] if column.null_count else None
    return pa.Array.from_buffers(column.type, len(rows), [valid, pa.py_buffer(ends), taken[:size]])


def whole(column: pa.ChunkedArray) -> pa.Array:
    """Arrow's `combine_chunks` would copy even a single one."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def decode(column: pa.Array) -> pa.Array:
    """As its `plain_type`."""
    if pa.types.is_run_end_encoded(column.type):
        return decode(pc.run_end_decode(column))
    if pa.types.is_dictionary(column.type):
        return decode(column.dictionary_decode())
    kind = plain_type(column.type)
    return column if kind == column.type else column.cast(kind)


def compact(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Without the dictionary's unused values, which may be those of rows that were left out."""
    used = np.zeros(len(column.dictionary), np.bool_)
    indices = column.indices.drop_null().to_numpy()
    for first in range(0, len(indices), _GLANCE_ROWS):
        used[indices[first : first + _GLANCE_ROWS]] = True
        if len(used) < _GLANCE_ROWS and used.all():
            return column
    codes = pa.array(used.cumsum() - used, column.indices.type).take(column.indices)
    return pa.DictionaryArray.from_arrays(codes, column.dictionary.filter(used), safe=False)


def canonical(column: pa.Array) -> pa.Array:
    """With one zero and one NaN, so that equal values have equal bits."""
    if column.type not in (pa.float32(), pa.float64()):
        return column
    zero, nan = (pa.scalar(value, column.type) for value in (0.0, float("nan")))
    return pc.if_else(pc.is_nan(column), nan, pc.add(column, zero))


def validity(column: pa.Array) -> np.ndarray:
    return np.asarray(column.is_valid().to_numpy(zero_copy_only=False))
