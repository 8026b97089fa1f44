"""From frequent itemsets to rules: each set's candidates meet their sides' counts by hash."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.api import Partition, current_unit
from mpilb.arrays.batches import empty
from mpilb.errors import JobError
from mpilb.jobs.pfp.itemsets import Itemsets, slices
from mpilb.jobs.pfp.query import Query, among
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.operators.partition import hash_partition
from mpilb.operators.spill import Keyed, fitting_parts, room_bytes

_CANDIDATES = pa.schema({"antecedent": pa.binary(), "consequent": pa.binary(), "count": pa.int64()})
_SLICE_LABELS = 1 << 20
_PARTITIONS_PER_WORKER = 4
_WORKING_FACTOR = 8
_MOST_SEEDS = 10
_FLOAT_MARGIN = 1e-12


class Strength(NamedTuple):
    min_confidence: Fraction
    min_lift: Fraction
    max_consequent: int


def propose(
    query: Query, strength: Strength, itemsets: pa.RecordBatch, ranking: Ranking
) -> Iterator[pa.RecordBatch]:
    """Every way to split each set into the two sides of a rule."""
    names = ranking.catalog.names
    movable = current_unit().cached(
        propose,
        lambda: (
            np.asarray(among(names, query.consequent), np.uint8)
            if query.consequent
            else np.ones(len(names), np.uint8)
        ),
    )
    nothing = pa.repeat(b"", itemsets.num_rows)
    whole = pa.record_batch([itemsets["items"], nothing, itemsets["count"]], _CANDIDATES)
    return _move_items(whole, movable, 0, strength.max_consequent)


def _move_items(
    candidates: pa.RecordBatch, movable: np.ndarray, moved: int, most: int
) -> Iterator[pa.RecordBatch]:
    """Move one more item to each consequent. Items move in order, so no split comes twice."""
    weights = Itemsets.of(candidates["antecedent"]).lengths.astype(np.int64) ** 2
    for some in slices(candidates, weights, _SLICE_LABELS):
        sets, before = Itemsets.of(some["antecedent"]), Itemsets.of(some["consequent"]).labels
        before = before.reshape(some.num_rows, moved)
        least = before[:, -1] + 1 if moved else np.zeros(some.num_rows, np.uint32)
        offsets = np.empty(len(sets.labels) + 1, np.int32)
        rest = np.empty(np.square(sets.lengths, dtype=np.int64).sum() + 1, np.uint32)
        origins, taken = np.empty((2, len(sets.labels)), np.uint32)
        count = kernels.itemsets.take_one_out(*sets, least, movable, offsets, rest, origins, taken)
        after = np.column_stack([before[origins[:count]], taken[:count]])
        columns = [
            Itemsets(offsets[: count + 1], rest[: offsets[count]]).to_column(),
            Itemsets(np.arange(count + 1, dtype=np.int32) * (moved + 1), after.ravel()).to_column(),
            some["count"].take(origins[:count]),
        ]
        yield (more := pa.record_batch(columns, _CANDIDATES))
        if count and moved + 1 < most:
            yield from _move_items(more, movable, moved + 1, most)


def by_set(column: str, batch: pa.RecordBatch) -> Iterator[list[pa.RecordBatch]]:
    """The input's size says nothing of the number of itemsets."""
    plan = current_unit().plan
    yield hash_partition(batch, [column], plan.partitions or _PARTITIONS_PER_WORKER * plan.workers)


def keep_confident(
    strength: Strength, candidates: Partition, itemsets: Partition
) -> Iterator[pa.RecordBatch]:
    least = strength.min_confidence
    for rules in _with_counts("antecedent", candidates, itemsets):
        both, antecedent = rules["count"].to_numpy(), rules["antecedent_count"].to_numpy()
        yield rules.filter(reaches([both], [antecedent], least))
    yield _no_rules("antecedent")


def count_consequents(rules: Partition, itemsets: Partition) -> Iterator[pa.RecordBatch]:
    yield from _with_counts("consequent", rules, itemsets)
    yield _no_rules("antecedent", "consequent")


def count_single_consequents(rules: pa.RecordBatch, ranking: Ranking) -> pa.RecordBatch:
    counts = ranking.catalog.counts[Itemsets.of(rules["consequent"]).labels]
    return rules.append_column("consequent_count", pa.array(counts))


def measure(
    strength: Strength, rules: pa.RecordBatch, ranking: Ranking
) -> Iterator[pa.RecordBatch]:
    baskets, catalog = current_unit().totals["baskets"], ranking.catalog
    if strength.min_lift:
        both, left, right = _counts(rules)
        rules = rules.filter(
            reaches([both, np.full_like(both, baskets)], [left, right], strength.min_lift)
        )
    lengths = Itemsets.of(rules["antecedent"]).lengths + Itemsets.of(rules["consequent"]).lengths
    for some in slices(rules, lengths, catalog.batch_items):
        both, left, right = (counts.astype(np.float64) for counts in _counts(some))
        misses, conviction = baskets * (left - both), np.full(len(both), np.inf)
        yield pa.record_batch(
            {
                "antecedent": catalog.name(some["antecedent"]),
                "consequent": catalog.name(some["consequent"]),
                "count": some["count"],
                "support": both / baskets,
                "confidence": both / left,
                "lift": both * baskets / (left * right),
                "leverage": (both * baskets - left * right) / baskets**2,
                "conviction": np.divide(
                    left * (baskets - right), misses, conviction, where=misses > 0
                ),
            }
        )


def _counts(rules: pa.RecordBatch) -> list[np.ndarray]:
    return [rules[name].to_numpy() for name in ("count", "antecedent_count", "consequent_count")]


def _no_rules(*counted: str) -> pa.RecordBatch:
    counts = [pa.field(f"{side}_count", pa.int64()) for side in counted]
    return empty(pa.schema([*_CANDIDATES, *counts]))


def _with_counts(side: str, rules: Partition, itemsets: Partition) -> Iterator[pa.RecordBatch]:
    """Each side of a candidate is frequent, so the partition of its hash has its count."""
    inputs = Keyed(itemsets, ["items"]), Keyed(rules, [side])
    if not rules.size_bytes or not itemsets.size_bytes:
        return
    for known, asking in fitting_parts(inputs, room_bytes(_WORKING_FACTOR)):
        counts = _CountTable(known)
        for some in asking:
            yield some.append_column(f"{side}_count", counts.of(some[side]))


class _CountTable:
    """Only sets that it holds are looked up, so distinct hashes identify them exactly."""

    def __init__(self, itemsets: Iterable[pa.RecordBatch]) -> None:
        batches, store = list(itemsets), kernels.itemsets.store_counts
        pairs = 1 << (3 * sum(map(len, batches)) // 2).bit_length()
        for seed in range(1, _MOST_SEEDS):
            self._table, self._seed = np.zeros(2 * pairs, np.int64), seed
            hashed = ((self._hashes(each["items"]), each["count"].to_numpy()) for each in batches)
            if all(store(self._table, *each) for each in hashed):
                return
        raise JobError("an itemset was found twice")

    def of(self, itemsets: pa.Array) -> pa.Array:
        counts = np.empty(len(itemsets), np.int64)
        kernels.itemsets.look_up_counts(self._table, self._hashes(itemsets), counts)
        return pa.array(counts)

    def _hashes(self, itemsets: pa.Array) -> np.ndarray:
        hashes = np.empty(len(itemsets), np.int64)
        kernels.itemsets.hash_sets(*Itemsets.of(itemsets), self._seed, hashes)
        return hashes


def reaches(
    above: Sequence[np.ndarray], below: Sequence[np.ndarray], least: Fraction
) -> np.ndarray:
    """Whether each ratio of products reaches a fraction. Near ties are settled in whole numbers."""
    ratios = (
        np.prod(above, 0, np.float64)
        / np.prod(below, 0, np.float64)
        / max(float(least), _FLOAT_MARGIN**2)
    )
    reached = ratios >= 1
    close = np.flatnonzero(np.abs(ratios - 1) < _FLOAT_MARGIN)
    top, bottom = (
        math.prod(each[close].astype(object) for each in side) for side in (above, below)
    )
    reached[close] = top * least.denominator >= bottom * least.numerator
    return np.asarray(reached)
