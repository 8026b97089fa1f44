"""Put keys in the one lossless form that serves both partitioning and matching."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpilb import kernels
from mpilb.arrays.columns import Strings, canonical, validity
from mpilb.operators.key_casts import convert, uuid_text
from mpilb.operators.key_types import PADDED, KeyColumn, tick_ns
from mpilb.operators.partition import split_by_hash

_WORD_DIGITS = 18


@dataclass(frozen=True)
class Keys:
    """Each column is words or strings. `valid` is as `kernels.joining` takes it."""

    columns: Sequence[np.ndarray | Strings]
    valid: np.ndarray
    rows: int

    def __len__(self) -> int:
        return self.rows

    @property
    def is_word(self) -> bool:
        return len(self.columns) == 1 and not isinstance(self.columns[0], Strings)

    def words(self, seed: int = 0) -> np.ndarray:
        """The keys themselves where they are words, and else their hashes."""
        return np.asarray(self.columns[0]) if self.is_word else self.hashes(seed)

    def hashes(self, seed: int) -> np.ndarray:
        # Spread out, since a hash starts from the sum of the seed and the key.
        hashes = np.full(self.rows, seed * 0x9E3779B97F4A7C15 % 2**64, np.uint64)
        for column in self.columns:
            if isinstance(column, Strings):
                kernels.partitioning.add_strings(*column, hashes)
            else:
                kernels.partitioning.add_words(column, hashes)
        return hashes * self.valid if len(self.valid) else hashes


def encode_keys(batch: pa.RecordBatch, columns: Sequence[KeyColumn]) -> Keys:
    forms = [_to_form(convert(batch[c.name], c.value_type, c), c.form) for c in columns]
    masks = [validity(form) for form in forms if form.null_count]
    valid = np.all(masks, axis=0).view(np.uint8) if masks else np.empty(0, np.uint8)
    return Keys(list(map(_view, forms)), valid, len(batch))


def partition_by_key(
    batch: pa.RecordBatch, columns: Sequence[KeyColumn], count: int, seed: int = 1
) -> list[pa.RecordBatch]:
    """One batch for each partition. Another seed divides a partition further.

    A table's seeds count up from 0, so these count down.
    """
    return split_by_hash(batch, encode_keys(batch, columns).hashes(-seed), count)


def _view(form: pa.Array) -> np.ndarray | Strings:
    if not types.is_uint64(form.type):
        return Strings.of(form)
    return np.asarray((form.fill_null(0) if form.null_count else form).to_numpy())


def _to_form(column: pa.Array, form: pa.DataType) -> pa.Array:
    """As 64-bit words or as byte strings, with null for whatever can match nothing."""
    kind = column.type
    if types.is_null(kind) or types.is_boolean(kind):
        return column.cast(pa.uint64())
    if types.is_integer(form):
        return _whole(column, form).view(pa.uint64())
    if types.is_floating(form):
        return canonical(column.cast(form)).view(pa.uint64())
    if types.is_temporal(form):
        ticks = column.view(f"int{kind.bit_width}").cast(pa.int64())
        if (ratio := tick_ns(form) // tick_ns(kind)) > 1:
            coarse = pc.divide(ticks, ratio)
            ticks = pc.if_else(pc.equal(pc.multiply(coarse, ratio), ticks), coarse, None)
        return ticks.view(pa.uint64())
    if types.is_decimal(form):
        column = column.cast(pa.decimal128(20, 0)) if types.is_integer(kind) else column
        scaled = column.cast(form)
        if form.precision <= _WORD_DIGITS:
            return scaled.cast(pa.decimal64(form.precision, form.scale)).view(pa.uint64())
        column = scaled.view(pa.binary(form.byte_width))
    elif form == pa.uuid():
        column = uuid_text(column) if kind == form else pc.utf8_lower(column)
    elif form == PADDED:
        column = pc.ascii_rtrim(column, " ")
    return column.cast(pa.large_binary())


def _whole(column: pa.Array, form: pa.DataType) -> pa.Array:
    if types.is_floating(column.type):
        low, high = (0.0, 2.0**64) if form == pa.uint64() else (-(2.0**63), 2.0**63)
        column = column.cast(pa.float64())
        within = pc.and_(pc.greater_equal(column, low), pc.less(column, high))
        column = pc.if_else(pc.and_(within, pc.equal(pc.floor(column), column)), column, None)
    elif form == pa.uint64() and types.is_signed_integer(column.type):
        column = pc.if_else(pc.greater_equal(column, 0), column, None)
    return column.cast(form, safe=False)
