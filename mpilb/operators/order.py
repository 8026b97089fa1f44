"""The order of rows that are in memory.

NumPy sorts one word for each row, which holds the top of its first key and its number. Only rows
that tie there are compared in full, by Arrow.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mpilb import kernels
from mpilb.arrays.batches import by_position, column_of, concatenate
from mpilb.arrays.columns import Strings
from mpilb.arrays.types import is_bytes
from mpilb.errors import InputError

_SIGN, _LAST = np.uint64(1 << 63), np.iinfo(np.uint64).max


@dataclass(frozen=True)
class Order:
    """Text goes by code point. NaN and then null come last, in either direction."""

    columns: Sequence[str]
    descending: Sequence[str] = ()

    def keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        keys = pa.record_batch({name: column_of(batch, name) for name in self.columns})
        if nested := next((each for each in keys.schema if pa.types.is_nested(each.type)), None):
            raise InputError(f"cannot sort by '{nested.name}', which has the type {nested.type}")
        return keys

    def indices(self, keys: pa.RecordBatch) -> NDArray[np.int64]:
        """The rows' numbers in this order. Equal rows keep theirs."""
        if not keys.num_rows:
            return np.empty(0, np.int64)
        row_bits = keys.num_rows.bit_length()
        words = _leading_words(keys[0], self.columns[0] in self.descending)
        words -= words.min()
        words >>= max(int(words.max()).bit_length() + row_bits - 64, 0)
        words <<= row_bits
        words |= np.arange(keys.num_rows, dtype=np.uint64)
        words.sort()
        rows: NDArray[np.int64] = (words & (1 << row_bits) - 1).view(np.int64)
        words >>= row_bits
        same = words[1:] == words[:-1]
        if same.any():
            places = np.flatnonzero(np.append(same, False) | np.append(False, same))
            tied = rows[places]
            ways = [
                (str(number), "descending" if name in self.descending else "ascending")
                for number, name in enumerate(self.columns)
            ]
            rows[places] = tied[pc.sort_indices(by_position(keys).take(tied), ways).to_numpy()]
        return rows

    def cut(self, batch: pa.RecordBatch, bounds: pa.RecordBatch) -> list[NDArray[np.int64]]:
        """The rows' numbers in order: those up to each of the sorted bounds, and the rest."""
        rows = self.indices(concatenate([self.keys(batch), bounds]))
        edges = [-1, *np.flatnonzero(rows >= batch.num_rows).tolist(), len(rows)]
        return [rows[before + 1 : end] for before, end in itertools.pairwise(edges)]


def _leading_words(column: pa.Array, descending: bool) -> NDArray[np.uint64]:
    """A row that comes later never has a smaller word."""
    kind, words = column.type, np.zeros(len(column), np.uint64)
    if pa.types.is_floating(kind):
        bits = (column.cast(pa.float64()).fill_null(0).to_numpy() + 0.0).view(np.uint64)
        words = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    elif pa.types.is_unsigned_integer(kind):
        words = column.fill_null(0).to_numpy().astype(np.uint64)
    elif pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and kind.bit_width <= 64):
        numbers = column.view(f"int{kind.bit_width}").fill_null(0).to_numpy()
        words = numbers.astype(np.uint64) ^ _SIGN
    elif is_bytes(kind):
        kernels.strings.first_words(*Strings.of(column.cast(pa.large_binary())), words)
        words.byteswap(inplace=True)
    if descending:
        words = ~words
    if column.null_count or pa.types.is_floating(kind):
        words[column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)] = _LAST
    return words
