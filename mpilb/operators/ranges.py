"""Cut the keys into ranges with about equal numbers of rows, from a sample."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mpilb.arrays.batches import concatenate, take_rows
from mpilb.operators.order import Order
from mpilb.unit import current_unit

_SAMPLE_ROWS = 256
_WEIGHT = "\tweight"  # a name that no key has


class Sample:
    """A fold that draws keys, each with the number of the unit's rows that it stands for."""

    def __init__(self, order: Order) -> None:
        self._order, self._random = order, np.random.default_rng(current_unit().index)
        self._kept: list[pa.RecordBatch] = []
        self._lots = np.empty(0)  # of the rows that are kept, which are the least so far
        self._rows = 0

    def add(self, batch: pa.RecordBatch) -> None:
        self._rows += batch.num_rows
        lots = np.append(self._lots, self._random.random(batch.num_rows))
        drawn = lots.argpartition(min(_SAMPLE_ROWS, len(lots)) - 1)[:_SAMPLE_ROWS]
        keys = concatenate([*self._kept, self._order.keys(batch)])
        self._kept, self._lots = [keys.take(drawn)], lots[drawn]

    def finish(self) -> Iterator[pa.RecordBatch]:
        for keys in filter(len, self._kept):
            yield keys.append_column(_WEIGHT, pa.repeat(self._rows / len(keys), len(keys)))


def choose_bounds(
    order: Order, count: int, samples: Iterable[pa.RecordBatch]
) -> pa.RecordBatch | None:
    """The last key of each of `count` ranges but the last.

    Rows may already be cut by bounds that are lost, and a sample would not come out the same
    again. So the bounds go into the journal.
    """
    unit = current_unit()
    bounds = unit.piece
    if bounds is None and (batches := list(samples)):
        sample = concatenate(batches)
        sample = sample.take(order.indices(order.keys(sample)))
        rows = np.cumsum(sample[_WEIGHT].to_numpy())
        bounds = order.keys(sample).take(rows.searchsorted(np.arange(1, count) * rows[-1] / count))
    unit.settle(bounds)
    return bounds


def by_range(order: Order, batch: pa.RecordBatch, bounds: pa.Table) -> list[list[pa.RecordBatch]]:
    if not bounds.num_rows:
        return [[batch]]
    ranges = order.cut(batch, concatenate(bounds.to_batches()))
    ordered = take_rows(batch, np.concatenate(ranges))
    edges = itertools.accumulate(map(len, ranges), initial=0)
    return [[ordered[start:end] for start, end in itertools.pairwise(edges)]]
