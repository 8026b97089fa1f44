"""Send rows with equal keys to the same partition."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mpilb import kernels
from mpilb.arrays.batches import key_of, take_rows
from mpilb.arrays.columns import Strings, validity
from mpilb.errors import InputError


def hash_partition(
    batch: pa.RecordBatch, keys: Sequence[str], count: int, seed: int = 0
) -> list[pa.RecordBatch]:
    """One batch for each partition. Another seed divides a partition further."""
    if count == 1:
        return [batch]
    return split_by_hash(batch, hash_rows(batch, keys, seed), count)


def split_by_hash(
    batch: pa.RecordBatch, hashes: NDArray[np.uint64], count: int
) -> list[pa.RecordBatch]:
    order, ends = np.empty(batch.num_rows, np.uint32), np.zeros(count, np.int64)
    kernels.partitioning.order_by_hash(hashes, order, ends)
    ordered = take_rows(batch, order.view(np.int32))
    return [ordered[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]


def hash_rows(batch: pa.RecordBatch, keys: Sequence[str], seed: int = 0) -> NDArray[np.uint64]:
    hashes = np.full(batch.num_rows, seed, np.uint64)
    for key in keys:
        _add_column(key_of(batch, key), hashes)
    return hashes


def _add_column(column: pa.Array, hashes: NDArray[np.uint64]) -> None:
    if column.null_count:
        valid = validity(column)
        if valid.any():
            some = hashes[valid]
            _add_column(column.drop_null(), some)
            hashes[valid] = some
        return
    if not len(column):
        return
    if pa.types.is_nested(column.type):
        raise InputError(f"a column of type {column.type} cannot be a key")
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.uint8())
    if pa.types.is_primitive(column.type) and column.type.byte_width <= 8:
        words = column.view(f"uint{column.type.bit_width}").to_numpy()
        kernels.partitioning.add_words(words.astype(np.uint64, copy=False), hashes)
        return
    if pa.types.is_decimal(column.type):
        column = column.view(pa.binary(column.type.byte_width))
    kernels.partitioning.add_strings(*Strings.of(column.cast(pa.large_binary())), hashes)
