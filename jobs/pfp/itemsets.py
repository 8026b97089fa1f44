"""Itemsets between stages, and the names that they get at the end.

A label is an item's place in the order of the names, so a set's sorted labels are its sorted names.
In a batch, a set is the bytes of those labels, which Arrow can hash and compare.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.memory import MB

_LABEL_BYTES = 4
_BATCH_BYTES, _MOST_BATCH_BYTES = 4 * MB, 32 * MB


class Itemsets(NamedTuple):
    offsets: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> "Itemsets":
        _, offsets, data = column.buffers()
        edges = np.frombuffer(offsets or bytes(4), np.int32)[column.offset :][: len(column) + 1]
        labels = np.frombuffer(memoryview(data or b"")[edges[0] : edges[-1]], np.uint32)
        return cls((edges - edges[0]) // _LABEL_BYTES, labels)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def to_column(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets * _LABEL_BYTES), pa.py_buffer(self.labels)]
        return pa.Array.from_buffers(pa.binary(), len(self.offsets) - 1, buffers)


class Catalog:
    """The frequent items by label."""

    def __init__(self, names: pa.Array, counts: np.ndarray) -> None:
        self.names, self.counts = names, counts
        longest = mean = 8
        if names.type == pa.string() and len(names):
            _, offsets, text = names.buffers()
            self._offsets = np.frombuffer(offsets, np.int32, len(names) + 1)
            self._text = np.frombuffer(text.to_pybytes() + bytes(kernels.machine.LANES), np.uint8)
            longest, mean = int(np.diff(self._offsets).max()), len(text) // len(names)
        self.batch_items = min(_BATCH_BYTES // (8 + mean), _MOST_BATCH_BYTES // (8 + longest)) + 1
        """How many items can be named at a time."""

    def name(self, column: pa.Array) -> pa.Array:
        offsets, labels = Itemsets.of(column)
        if self.names.type != pa.string() or not len(labels):
            return pa.ListArray.from_arrays(offsets, self.names.take(labels))
        # Arrow's `take` is several times slower on short strings.
        ends = np.empty(len(labels) + 1, np.int32)
        size = kernels.itemsets.measure_names(labels, self._offsets, ends)
        text = np.empty(size + kernels.machine.LANES, np.uint8)
        kernels.itemsets.copy_names(labels, self._offsets, self._text, ends, text)
        items = pa.StringArray.from_buffers(
            len(labels), pa.py_buffer(ends), pa.py_buffer(text[:size])
        )
        return pa.ListArray.from_arrays(offsets, items)


def slices(batch: pa.RecordBatch, weights: np.ndarray, most: int) -> Iterator[pa.RecordBatch]:
    """Runs of rows that each weigh about `most`. A batch without rows is passed on."""
    ends = np.cumsum(weights, dtype=np.int64)
    cuts = ends.searchsorted(range(most, int(ends[-1]) if len(ends) else 0, most), "right")
    for first, end in itertools.pairwise([*np.unique([0, *cuts]), batch.num_rows]):
        yield batch[first:end]
