"""Put keys in the one lossless form that serves both partitioning and matching."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpilb import kernels
from mpilb.operators.key_casts import convert, uuid_text
from mpilb.operators.key_types import PADDED, KeyColumn, tick_ns
from mpilb.operators.partition import split_by_hash

_NO_BYTES, _NO_OFFSETS = np.empty(0, np.uint8), np.empty(0, np.int64)
_WORD_DIGITS = 18


class Keys(NamedTuple):
    """As `kernels.joining` takes them."""

    words: np.ndarray
    valid: np.ndarray
    offsets: np.ndarray = _NO_OFFSETS
    text: np.ndarray = _NO_BYTES


def encode_keys(batch: pa.RecordBatch, columns: Sequence[KeyColumn]) -> Keys:
    forms = [_to_form(convert(batch[c.name], c.value_type, c), c.form) for c in columns]
    if len(forms) == 1 and types.is_uint64(forms[0].type):
        words = forms[0].fill_null(0) if forms[0].null_count else forms[0]
        return Keys(words.to_numpy(), _validity(forms[0]))
    strings = forms[0] if len(forms) == 1 else _concatenated(forms)
    _, offsets, text = strings.buffers()
    starts = np.frombuffer(offsets, np.int64)[strings.offset :][: len(strings) + 1]
    keys = Keys(np.zeros(len(strings), np.uint64), _validity(strings), starts, _bytes(text))
    kernels.partitioning.add_strings(keys.offsets, keys.text, keys.words)
    if strings.null_count:
        np.multiply(keys.words, keys.valid, out=keys.words)
    return keys


def partition_by_key(
    batch: pa.RecordBatch, columns: Sequence[KeyColumn], count: int, seed: int = 1
) -> list[pa.RecordBatch]:
    """One batch for each partition. Another seed divides a partition further."""
    hashes = np.full(batch.num_rows, seed, np.uint64)
    kernels.partitioning.add_words(encode_keys(batch, columns).words, hashes)
    return split_by_hash(batch, hashes, count)


def _to_form(column: pa.Array, form: pa.DataType) -> pa.Array:
    """As 64-bit words or as byte strings, with null for whatever can match nothing."""
    kind = column.type
    if types.is_null(kind) or types.is_boolean(kind):
        return column.cast(pa.uint64())
    if types.is_integer(form):
        return _whole(column, form).view(pa.uint64())
    if types.is_floating(form):
        values = pc.add(column.cast(form), 0.0)  # which turns -0.0 into 0.0
        return pc.if_else(pc.is_nan(values), float("nan"), values).view(pa.uint64())
    if types.is_temporal(form):
        ticks = column.view(f"int{kind.bit_width}").cast(pa.int64())
        if (ratio := tick_ns(form) // tick_ns(kind)) > 1:
            coarse = pc.divide(ticks, ratio)
            ticks = pc.if_else(pc.equal(pc.multiply(coarse, ratio), ticks), coarse, None)
        return ticks.view(pa.uint64())
    if types.is_decimal(form):
        scaled = (column.cast(pa.decimal128(20, 0)) if types.is_integer(kind) else column).cast(
            form
        )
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


def _concatenated(forms: list[pa.Array]) -> pa.Array:
    """A string's length comes before it, so that no two keys run together in the same way."""
    parts = []
    for form in forms:
        word = form if types.is_uint64(form.type) else pc.binary_length(form)
        parts += [word.view(pa.binary(8)).cast(pa.large_binary()), *[form] * (word is not form)]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def _validity(column: pa.Array) -> np.ndarray:
    if not column.null_count:
        return _NO_BYTES
    return np.asarray(column.is_valid().to_numpy(zero_copy_only=False)).view(np.uint8)


def _bytes(buffer: pa.Buffer | None) -> np.ndarray:
    return np.frombuffer(buffer, np.uint8) if buffer else _NO_BYTES
