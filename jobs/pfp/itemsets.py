"""Itemsets between stages, and the names that they get at the end.

A label is an item's place in the order of the names, so a set's sorted labels are its sorted names.
In a batch, a set is the bytes of those labels, which Arrow can hash and compare.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpilb.arrays.columns import Strings, take
from mpilb.memory import MB

_LABEL_BYTES = 4
_BATCH_BYTES, _MOST_BATCH_BYTES = 4 * MB, 32 * MB


class Itemsets(NamedTuple):
    offsets: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> "Itemsets":
        edges, data = Strings.of(column)
        labels = data[edges[0] : edges[-1]].view(np.uint32)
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
            lengths = np.diff(Strings.of(names).offsets)
            longest, mean = int(lengths.max()), int(lengths.mean())
        self.batch_items = min(_BATCH_BYTES // (8 + mean), _MOST_BATCH_BYTES // (8 + longest)) + 1
        """How many items can be named at a time."""

    def name(self, column: pa.Array) -> pa.Array:
        offsets, labels = Itemsets.of(column)
        return pa.ListArray.from_arrays(offsets, take(self.names, labels.view(np.int32)))


def slices(batch: pa.RecordBatch, weights: np.ndarray, most: int) -> Iterator[pa.RecordBatch]:
    """Runs of rows that each weigh about `most`. A batch without rows is passed on."""
    ends = np.cumsum(weights, dtype=np.int64)
    cuts = ends.searchsorted(range(most, int(ends[-1]) if len(ends) else 0, most), "right")
    for first, end in itertools.pairwise([*np.unique([0, *cuts]), batch.num_rows]):
        yield batch[first:end]
