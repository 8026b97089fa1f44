"""The stages count, add and group: from baskets to the frequent items, ranked and grouped."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.api import Partition, current_unit
from mpilb.errors import InputError
from mpilb.graph import Plan
from mpilb.jobs.pfp.baskets import Baskets
from mpilb.jobs.pfp.thresholds import Threshold
from mpilb.memory import MB

_GROUP_BYTES = 24 * MB  # by an estimate from above; what arrives should fit the processor's cache
_LEAST_GROUP_BYTES = MB // 4
_GROUPS_PER_WORKER = 4
_NARROW_RANKS = (1 << 16) - 2


def count_items(batch: pa.RecordBatch) -> pa.RecordBatch:
    baskets, unit = Baskets.of(batch), current_unit()
    unit.count("baskets", batch.num_rows)
    unit.count("empty_baskets", int(np.count_nonzero(baskets.offsets[1:] == baskets.offsets[:-1])))
    unit.count("rows_skipped", 0)
    last_seen, counts = np.zeros((2, len(baskets.names)), np.uint32)
    kernels.recoding.count_items(baskets.offsets, baskets.codes, last_seen, counts)
    return pa.record_batch({"item": baskets.names, "count": counts.astype(np.int64)})


def keep_frequent(threshold: Threshold, counts: pa.RecordBatch) -> pa.RecordBatch:
    unit = current_unit()
    unit.count("items", counts.num_rows)
    min_count = threshold.min_count(unit.totals["baskets"])
    return counts.filter(pc.greater_equal(counts["count"], min_count))


def rank_items(threshold: Threshold, source: str, frequent: Partition) -> pa.Table:
    """Groups are runs of ranks. Items that are bought together tend to be about as frequent, so a
    basket then goes to fewer groups than if the items were dealt out in turn."""
    unit = current_unit()
    baskets = unit.totals["baskets"]
    if not baskets:
        raise InputError(f"there are no baskets in {source}")
    unit.count("min_count", threshold.min_count(baskets))
    ranked = frequent.read_all().sort_by([("count", "descending"), ("item", "ascending")])
    unit.count("frequent_items", ranked.num_rows)
    counts = ranked["count"].to_numpy().astype(np.float64)
    # Were items independent, a basket would hold this many of the commoner ones.
    prefix_lengths = np.cumsum(counts) / baskets
    volumes = counts * (prefix_lengths + 1) * rank_type(len(counts)).itemsize
    groups = _group_count(unit.plan, int(volumes.sum()))
    shares = (np.cumsum(volumes) - volumes) / max(volumes.sum(), 1)
    numbers = np.unique((shares * groups).astype(np.int64), return_inverse=True)[1]
    return ranked.append_column("group", pa.array(numbers.astype(np.uint32)))


def _group_count(plan: Plan, volume_bytes: int) -> int:
    to_balance = min(_GROUPS_PER_WORKER * plan.workers, volume_bytes // _LEAST_GROUP_BYTES)
    to_fit = volume_bytes // min(_GROUP_BYTES, plan.memory_bytes // 32)
    return plan.partitions or max(1, to_balance, to_fit)


def rank_type(items: int) -> np.dtype[np.generic]:
    return np.dtype(np.uint16 if items <= _NARROW_RANKS else np.uint32)


class Ranking:
    """The frequent items. Rank 1 is the commonest, and rank 0 is no item."""

    def __init__(self, ranked: pa.Table) -> None:
        self.names = ranked["item"].combine_chunks()
        self.rank_type = rank_type(len(self.names))
        self.group_of_rank = np.concatenate([[0], ranked["group"].to_numpy()]).astype(np.uint32)
        self.groups = int(self.group_of_rank[-1]) + 1

    def ranks_of(self, names: pa.Array) -> np.ndarray:
        places = pc.index_in(names, value_set=self.names).fill_null(-1).to_numpy()
        return np.asarray(places + 1, self.rank_type)

    def ranks_in(self, group: int) -> range:
        low, high = self.group_of_rank[1:].searchsorted([group, group + 1]) + 1
        return range(low, high)
