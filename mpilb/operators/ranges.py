"""Cut the keys into ranges with about equal numbers of rows, from a sample.

A lost unit has to find the same bounds again, though its rows may come in another order. So the
sample is of the rows with the least hashes, which no order changes.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mpilb.operators.order import Order, concatenate
from mpilb.operators.partition import hash_rows
from mpilb.unit import current_unit

_SAMPLE_ROWS = 256
_HASH, _ROWS = "\thash", "\trows"  # names that no key has


class Sample:
    """A fold that gives keys, each with the number of the unit's rows that it stands for."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._kept: list[pa.RecordBatch] = []
        self._limit = np.uint64(2**64 - 1)
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        keys = self._order.keys(batch)
        # With the other columns in the hash, a common key is drawn as often as it should be.
        numbers = [field.name for field in batch.schema if pa.types.is_primitive(field.type)]
        hashes = hash_rows(batch, sorted({*keys.schema.names, *numbers}), current_unit().index)
        self._rows += batch.num_rows
        self._tighten(hashes)
        drawn = keys.append_column(_HASH, pa.array(hashes)).filter(hashes <= self._limit)
        drawn = drawn.append_column(_ROWS, pa.repeat(1, drawn.num_rows))
        groups = pa.table(concatenate([*self._kept, drawn]))
        groups = groups.group_by(drawn.schema.names[:-1], use_threads=False)
        kept = groups.aggregate([(_ROWS, "sum")]).rename_columns(drawn.schema.names)
        self._tighten(kept[_HASH].to_numpy())
        self._kept = kept.filter(kept[_HASH].to_numpy() <= self._limit).to_batches()

    def finish(self) -> Iterator[pa.RecordBatch]:
        if self._rows:
            kept = concatenate(self._kept)
            counts = kept[_ROWS].to_numpy()
            weights = counts * self._rows // counts.sum()
            yield self._order.keys(kept).append_column(_ROWS, pa.array(weights))

    def _tighten(self, hashes: NDArray[np.uint64]) -> None:
        ordered = np.sort(hashes[hashes <= self._limit])
        distinct = ordered[1:][ordered[1:] != ordered[:-1]]
        if len(distinct) >= _SAMPLE_ROWS:
            self._limit = distinct[_SAMPLE_ROWS - 1]


def choose_bounds(
    order: Order, count: int, samples: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The last key of each of `count` ranges but the last."""
    if batches := list(samples):
        sample = concatenate(batches)
        sample = sample.take(order.indices(order.keys(sample)))
        rows = np.cumsum(sample[_ROWS].to_numpy())
        yield order.keys(sample).take(rows.searchsorted(np.arange(1, count) * rows[-1] / count))


def by_range(order: Order, batch: pa.RecordBatch, bounds: pa.Table) -> list[list[pa.RecordBatch]]:
    if not bounds.num_rows:
        return [[batch]]
    ranges = order.cut(batch, concatenate(bounds.to_batches()))
    ordered = batch.take(np.concatenate(ranges))
    edges = itertools.accumulate(map(len, ranges), initial=0)
    return [[ordered[start:end] for start, end in itertools.pairwise(edges)]]
