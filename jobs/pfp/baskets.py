"""The one form in which baskets pass between stages, whatever layout they were read from.

A batch has a single column of lists, whose items are codes into the batch's own dictionary. The
dictionary holds no name twice, but a basket may hold a code twice.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NARROW_CODES = 1 << 16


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
