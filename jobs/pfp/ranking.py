"""The stages count, add and group: from baskets to the frequent items, ranked and grouped."""

import functools
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Partition, current_unit
from mpilb.errors import InputError
from mpilb.graph import Plan
from mpilb.jobs.pfp.baskets import MOST_ITEMS, MOST_NAME_BYTES, Baskets
from mpilb.jobs.pfp.itemsets import Catalog
from mpilb.jobs.pfp.query import Query, among
from mpilb.jobs.pfp.remarks import ABSENT
from mpilb.memory import MB

_GROUP_BYTES = 24 * MB  # by an estimate from above; what arrives should fit the processor's cache
_LEAST_GROUP_BYTES = MB // 4
_GROUPS_PER_WORKER = 4
_MOST_COPIES = 100
_NARROW_RANKS = (1 << 16) - 2


def count_items(query: Query, source: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    """A row for each item that occurs, with its count in the baskets that `--include` keeps."""
    baskets, unit = Baskets.of(batch), current_unit()
    _check_limits(baskets, source)
    unit.count("baskets", batch.num_rows)
    unit.count("empty_baskets", int(np.count_nonzero(baskets.offsets[1:] == baskets.offsets[:-1])))
    unit.count("rows_skipped", 0)
    overall = baskets.counts()
    counts = baskets.holding(query.include).counts() if query.include else overall
    counted = pa.record_batch({"item": baskets.names, "count": counts.astype(np.int64)})
    return counted if overall.all() else counted.filter(overall > 0)


def _check_limits(baskets: Baskets, source: str) -> None:
    offsets, codes, names = baskets
    for basket in np.flatnonzero(np.diff(offsets) > MOST_ITEMS):
        items = codes[offsets[basket] : offsets[basket + 1]]
        if len(np.unique(items)) > MOST_ITEMS:
            start = names.take(items[:3]).to_pylist()
            raise InputError(
                f"{source}: the basket that starts with {str(start)[:100]} has more than the "
                f"limit of {MOST_ITEMS:,} items"
            )
    if names.type in (pa.string(), pa.binary(), pa.large_binary()):
        for name in names.filter(pc.greater(pc.binary_length(names), MOST_NAME_BYTES))[:1]:
            raise InputError(
                f"{source}: the item that starts with {name.as_py()[:40]!r} is longer than the "
                f"limit of {MOST_NAME_BYTES:,} bytes"
            )


def keep_frequent(query: Query, counts: pa.RecordBatch) -> pa.RecordBatch:
    """Also keeps the items that options name, and the commonest, which messages tell of."""
    unit = current_unit()
    excluded = np.asarray(among(counts["item"], query.exclude))
    unit.count("items", counts.num_rows - int(excluded.sum()))
    numbers = counts["count"].to_numpy()
    kept = numbers >= query.threshold.min_count(unit.totals.get("baskets", 0))
    kept |= np.asarray(among(counts["item"], query.include + query.exclude + query.consequent))
    if len(numbers):
        kept[np.argmax(numbers * ~excluded)] = True
    return counts.filter(kept)


def _check_named(query: Query, source: str, items: pa.Array) -> None:
    for option, names in query.named.items():
        found = pc.is_in(pa.array(names, items.type), items).to_pylist()
        for name in itertools.compress(names, (not each for each in found)):
            if option != "--exclude":
                raise InputError(f"{option} names {name!r}, which is in no basket of {source}")
            current_unit().count(f"{ABSENT}{name}")


def rank_items(query: Query, source: str, counted: Partition) -> pa.Table:
    """Groups are runs of ranks. Items that are bought together tend to be about as frequent, so a
    basket then goes to fewer groups than if the items were dealt out in turn."""
    unit = current_unit()
    baskets = unit.totals.get("baskets", 0)
    if not baskets:
        raise InputError(f"there are no baskets in {source}")
    items = pa.concat_batches(list(counted))
    _check_named(query, source, items["item"])
    items = items.filter(pc.invert(among(items["item"], query.exclude)))
    min_count = query.threshold.min_count(baskets)
    unit.count("min_count", min_count)
    unit.count("commonest_count", pc.max(items["count"]).as_py() or 0)
    items = items.append_column("included", among(items["item"], query.include))
    order = [("included", "descending"), ("count", "descending"), ("item", "ascending")]
    ranked = pa.table(items.filter(pc.greater_equal(items["count"], min_count))).sort_by(order)
    unit.count("frequent_items", ranked.num_rows)
    counts = ranked["count"].to_numpy().astype(np.float64)
    # Were items independent, a basket would hold this many of the commoner ones.
    prefix_lengths = np.cumsum(counts) / baskets
    lengths = counts.sum() / baskets if query.needs_whole_baskets else prefix_lengths
    sizes = counts * rank_type(len(counts)).itemsize
    volumes = sizes * (lengths + 1)
    groups = _group_count(unit.plan, int(sizes.sum()), int(volumes.sum()))
    shares = (np.cumsum(volumes) - volumes) / max(volumes.sum(), 1)
    numbers = np.unique((shares * groups).astype(np.int64), return_inverse=True)[1]
    return ranked.append_column("group", pa.array(numbers.astype(np.uint32)))


def _group_count(plan: Plan, size_bytes: int, volume_bytes: int) -> int:
    """The volume is what a group for each item would get. No group gets more than the whole size.

    Long baskets reach every group, so there more groups would only be more copies.
    """
    to_balance = min(_GROUPS_PER_WORKER * plan.workers, volume_bytes // _LEAST_GROUP_BYTES)
    group_bytes = min(_GROUP_BYTES, plan.memory_bytes // 32)
    worth_cutting = size_bytes > group_bytes and volume_bytes <= _MOST_COPIES * size_bytes
    to_fit = volume_bytes // group_bytes if worth_cutting else 1
    return plan.partitions or max(1, to_balance, to_fit)


def rank_type(items: int) -> np.dtype[np.generic]:
    return np.dtype(np.uint16 if items <= _NARROW_RANKS else np.uint32)


class Ranking:
    """The frequent items. Rank 1 is the commonest, and rank 0 is no item."""

    def __init__(self, ranked: pa.Table) -> None:
        self.names = ranked["item"].combine_chunks()
        self.counts = ranked["count"].to_numpy()
        self.included = pc.sum(ranked["included"]).as_py() or 0
        """How many of the first ranks are those of `--include`."""
        self.rank_type = rank_type(len(self.names))
        self.group_of_rank = np.concatenate([[0], ranked["group"].to_numpy()]).astype(np.uint32)
        self.groups = int(self.group_of_rank[-1]) + 1

    @functools.cached_property
    def label_of(self) -> np.ndarray:
        labels = np.zeros(len(self.names) + 1, np.uint32)
        labels[self._by_name + 1] = np.arange(len(self.names))
        return labels

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.names.take(self._by_name), self.counts[self._by_name])

    @functools.cached_property
    def _by_name(self) -> np.ndarray:
        return np.asarray(pc.sort_indices(self.names))

    def ranks_of(self, names: pa.Array) -> np.ndarray:
        places = pc.index_in(names, value_set=self.names).fill_null(-1).to_numpy()
        return np.asarray(places + 1, self.rank_type)

    def ranks_in(self, group: int) -> range:
        low, high = self.group_of_rank[1:].searchsorted([group, group + 1]) + 1
        return range(low, high)
