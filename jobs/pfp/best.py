"""The stage aggregate: each item's first K sets, of those that the pieces of its search found."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Partition, current_unit
from mpilb.api.stream import default_partitions
from mpilb.arrays.batches import empty
from mpilb.jobs.pfp.closure import search_closed
from mpilb.jobs.pfp.itemsets import Itemsets
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.operators.partition import hash_partition

_SCHEMA = pa.schema({"item": pa.uint32(), "items": pa.binary(), "count": pa.int64()})
_ORDER = [
    ("item", "ascending"),
    ("count", "descending"),
    ("length", "descending"),
    ("names", "ascending"),
]
_LEAST_PENDING_ROWS = 1 << 16
_WORKING_BYTES_PER_ROW = 1024
_MOST_PARTITIONS = 1024


def search_best(query: Query, group: Partition, ranking: Ranking) -> Iterator[pa.RecordBatch]:
    """The search takes one item after another, so only the last one's sets have to wait."""
    best = Best(query.top_k)
    for found in search_closed(query, group, ranking):
        best.add(found)
        if found.num_rows:
            yield from best.take_all_but(found["item"][-1])
    yield from best.finish()


def by_item(top_k: int, best: pa.RecordBatch, ranking: Ranking) -> Iterator[list[pa.RecordBatch]]:
    plan = current_unit().plan
    wanted = default_partitions(plan, len(ranking.names) * top_k * _WORKING_BYTES_PER_ROW)
    yield hash_partition(best, ["item"], min(wanted, len(ranking.names) + 1, _MOST_PARTITIONS))


class Best:
    """A fold."""

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k
        self._batches: list[pa.RecordBatch] = []
        self._rows, self._trim_at_rows = 0, _LEAST_PENDING_ROWS

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._rows += batch.num_rows
        if self._rows >= self._trim_at_rows:
            self._hold(self._trimmed())

    def take_all_but(self, item: pa.Scalar) -> Iterator[pa.RecordBatch]:
        """Hand over the other items' sets, if there are any."""
        if any(pc.any(pc.not_equal(batch["item"], item)).as_py() for batch in self._batches):
            best = self._trimmed()
            waiting = pc.equal(best["item"], item)
            self._hold(best.filter(waiting))
            yield best.filter(pc.invert(waiting))

    def finish(self) -> Iterable[pa.RecordBatch]:
        return [self._trimmed()]

    def _hold(self, batch: pa.RecordBatch) -> None:
        self._batches, self._rows = [batch], batch.num_rows
        self._trim_at_rows = max(2 * self._rows, _LEAST_PENDING_ROWS)

    def _trimmed(self) -> pa.RecordBatch:
        found = pa.concat_batches([empty(_SCHEMA), *self._batches])
        sets = Itemsets.of(found["items"])
        # With the high byte first, labels compare as bytes the way they do as numbers.
        names = sets._replace(labels=sets.labels.astype(">u4").view(np.uint32)).to_column()
        keys = {
            "item": found["item"],
            "count": found["count"],
            "length": sets.lengths,
            "names": names,
        }
        order = pc.sort_indices(pa.record_batch(keys), _ORDER).to_numpy()
        owners = found["item"].to_numpy()[order]
        beaten = np.zeros(len(order), bool)
        beaten[self._top_k :] = owners[self._top_k :] == owners[: -self._top_k]
        return found.take(order[~beaten])
