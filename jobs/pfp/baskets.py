"""The one form in which baskets pass between stages, whatever layout they were read from.

A batch has a single column of lists, whose items are codes into the batch's own dictionary. The
dictionary holds no name twice, but a basket may hold a code twice.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mpilb import kernels
from mpilb.arrays.columns import canonical
from mpilb.arrays.numbering import encode
from mpilb.arrays.types import is_text

MOST_ITEMS, MOST_NAME_BYTES = 100_000, 65_536

_NARROW_CODES = 1 << 16


def tidy(names: pa.Array) -> pa.Array:
    """Text without the space around it. Empty text and NaN become null."""
    if pa.types.is_floating(names.type):
        return pc.if_else(pc.is_nan(names), None, canonical(names))
    if not is_text(names.type):
        return names
    trimmed = pc.utf8_trim_whitespace(names)
    empty = pc.equal(pc.binary_length(trimmed), 0)
    return pc.if_else(empty, None, trimmed) if empty.true_count else trimmed


class Baskets(NamedTuple):
    offsets: NDArray[np.int32]
    codes: NDArray[Any]
    names: pa.Array

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Baskets":
        lists = batch.column(0)
        return cls(
            lists.offsets.to_numpy(), lists.values.indices.to_numpy(), lists.values.dictionary
        )

    @classmethod
    def of_pairs(cls, baskets: NDArray[np.int32], items: pa.ChunkedArray, count: int) -> "Baskets":
        """From each item's basket, in any order. The names are tidied."""
        places, spellings = encode(items)
        names = tidy(spellings).dictionary_encode()
        codes = names.indices.fill_null(-1).take(places).to_numpy()
        offsets, grouped = np.zeros(count + 2, np.int32), np.empty_like(codes)
        kernels.recoding.group_codes(baskets, codes, offsets, grouped)
        return cls(offsets[:-1], grouped[: offsets[-1]], names.dictionary)

    def counts(self) -> NDArray[np.uint32]:
        """How many baskets hold each item."""
        last_seen, counts = np.zeros((2, len(self.names)), np.uint32)
        kernels.recoding.count_items(self.offsets, self.codes, last_seen, counts)
        return np.asarray(counts)

    def holding(self, items: Sequence[Any]) -> "Baskets":
        """The baskets that hold all of these items."""
        if not items:
            return self
        kept = np.ones(len(self.offsets) - 1, bool)
        for code in pc.index_in(pa.array(items, self.names.type), self.names).to_pylist():
            places = np.flatnonzero(self.codes == (-1 if code is None else code))
            holds = np.zeros_like(kept)
            holds[self.offsets.searchsorted(places, "right") - 1] = True
            kept &= holds
        lengths = np.diff(self.offsets)
        offsets = np.concatenate([[0], np.cumsum(lengths[kept])], dtype=np.int32)
        return Baskets(offsets, self.codes[np.repeat(kept, lengths)], self.names)

    def to_batch(self) -> pa.RecordBatch:
        code_type = np.uint16 if len(self.names) <= _NARROW_CODES else np.uint32
        codes = self.codes.astype(code_type, copy=False)
        items = pa.DictionaryArray.from_arrays(codes, self.names, safe=False)
        lists = pa.ListArray.from_buffers(
            pa.list_(items.type),
            len(self.offsets) - 1,
            [None, pa.py_buffer(self.offsets)],
            children=[items],
        )
        return pa.record_batch([lists], names=["items"])

    def renamed(self, names: pa.Array) -> "Baskets":
        """Give each code a new name. Equal names become one item, and null is no item."""
        encoded = names.dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()[self.codes]
        if not names.null_count:
            return Baskets(self.offsets, codes, encoded.dictionary)
        kept_before = np.concatenate([[0], np.cumsum(codes >= 0)], dtype=np.int32)
        return Baskets(kept_before[self.offsets], codes[codes >= 0], encoded.dictionary)

    def without_empty(self) -> "Baskets":
        distinct = np.concatenate([[True], self.offsets[1:] != self.offsets[:-1]])
        return self._replace(offsets=self.offsets[distinct])
