"""The stage FP alone, with so little memory or patience that every path through it is taken."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import InputError
from mpilb.jobs.pfp import job, walk
from mpilb.jobs.pfp.best import Best
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.jobs.pfp.thresholds import Threshold
from mpilb.unit import CURRENT

from support import brute_force, expected_itemsets, first_for_each_item, itemsets_of

AMPLE = 1 << 23


class Group(list):
    @property
    def size_bytes(self):
        return sum(batch.nbytes for batch in self)


class LoneUnit:
    index = 0

    def __init__(self, piece, totals, checks_before_dividing):
        self.piece, self.totals = piece, totals
        self.patience = checks_before_dividing
        self.pieces_wanted = 0
        self.division = None

    def cached(self, _key, make):
        return make()

    def free_bytes(self):
        return 0

    def check(self):
        self.patience -= 1
        self.pieces_wanted = 3 * (self.patience < 0)

    def divide(self, done, pieces):
        assert self.division is None
        self.division = done, list(pieces)


class Mine:
    def __init__(self, baskets, min_count, **query):
        counts = Counter(item for basket in baskets for item in set(basket))
        names = [name for name, count in counts.most_common() if count >= min_count]
        ranked = {
            "item": pa.array(names, pa.int64()),
            "count": pa.array([counts[name] for name in names], pa.int64()),
            "included": np.zeros(len(names), bool),
            "group": np.zeros(len(names), np.uint32),
        }
        self.ranking = Ranking(pa.table(ranked))
        rank = {name: number + 1 for number, name in enumerate(names)}
        rows = [sorted({0, *(rank.get(item, 0) for item in b)}, reverse=True) for b in baskets]
        self.group = Group(pa.record_batch({"rank": np.array(row, np.uint16)}) for row in rows)
        self.totals = {"baskets": len(baskets), "min_count": min_count}
        self.query = Query.of(Threshold.of(None, min_count), **query)

    def __call__(self, piece=None, workspace_bytes=AMPLE, patience=float("inf")):
        unit = LoneUnit(piece, self.totals, patience)
        token = CURRENT.set(unit)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(walk, "_LEAST_WORKSPACE_BYTES", workspace_bytes)
            patch.setattr(walk, "_EFFORT", 200)
            found = job.search_for(self.query)(self.query, self.group, self.ranking)
            named = [each for batch in found for each in job.name_itemsets(batch, self.ranking)]
        CURRENT.reset(token)
        return itemsets_of(pa.Table.from_batches(named)), unit.division

    def in_pieces(self, rng, sizes):
        """Divide it again and again, and check that a rerun gives what its attempt gave."""
        found, pieces, divisions = {}, [None], 0
        while pieces:
            patience = rng.randrange(6) if divisions < 8 else float("inf")
            some, division = self(pieces.pop(), rng.choice(sizes), patience)
            assert not some.keys() & found.keys()
            found |= some
            if division:
                assert self(division[0], rng.choice(sizes))[0] == some
                pieces += division[1]
                divisions += 1
        return found


def random_baskets(rng, shape):
    if shape == "dense":
        return [[i for i in range(13) if i < 2 or rng.random() < 0.75] for _ in range(12)]
    if shape == "equal":
        return [list(range(12))] * 3 + [[0, 1]]
    if shape == "wide":
        return [rng.sample(range(120), 95) for _ in range(7)]
    if shape == "long":  # as many rows as a word has bits, and one more
        patterns = [rng.sample(range(150), 110) for _ in range(6)]
        return [rng.choice(patterns) for _ in range(rng.choice([63, 64, 65, 80]))]
    if shape == "distinct":  # too many for one word, and seldom equal
        return [[i for i in range(11) if rng.random() < 0.6] for _ in range(300)]
    if shape == "witnessed":  # more items than a mask holds, most of them rare
        return [[*rng.sample(range(4), 3), *rng.sample(range(4, 75), 2)] for _ in range(220)]
    if shape == "repeated":
        return [rng.sample(range(9), 6) for _ in range(15)] * 12
    # Item 99 meets more of the commoner items than a mask holds.
    common = [[0, 1, *rng.sample(range(2, 90), 4)] for _ in range(150)]
    return common + [[99, *rng.sample(range(2, 90), 6)] for _ in range(30)]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from(["dense", "equal", "sparse", "distinct"]),
    min_count=st.integers(1, 3),
    max_length=st.none() | st.integers(1, 5),
    min_length=st.sampled_from([1, 1, 3, 11]),
)
def test_pieces_and_reruns_agree_whatever_the_memory(
    seed, shape, min_count, max_length, min_length
):
    rng = random.Random(seed)
    baskets = random_baskets(rng, shape)
    limits = {"min_length": min_length, "max_length": max_length and max_length + min_length - 1}
    found = Mine(baskets, min_count, **limits).in_pieces(rng, [AMPLE, 20_000, 3_000, 600])
    assert found == expected_itemsets(baskets, min_count, **limits)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from(
        ["dense", "equal", "sparse", "wide", "long", "repeated", "distinct", "witnessed"]
    ),
    min_count=st.integers(1, 4),
    mode=st.sampled_from([{"kind": "closed"}, {"kind": "maximal"}, {"top_k": 1}, {"top_k": 4}]),
    limits=st.sampled_from([{}, {}, {"min_length": 2}, {"min_length": 7}, {"max_length": 3}]),
)
def test_closed_searches_agree_whatever_the_memory(seed, shape, min_count, mode, limits):
    rng = random.Random(seed)
    baskets = random_baskets(rng, shape)
    slow_from_disk = shape in ("long", "distinct") or (shape == "wide" and "top_k" in mode)
    small = [400_000] if slow_from_disk else [60_000, 15_000, 3_000]
    found = Mine(baskets, min_count, **mode, **limits).in_pieces(rng, [AMPLE, *small])
    if top_k := mode.get("top_k"):
        best = first_for_each_item({each: n for (_, each), n in found.items()}, top_k)
        found = {key: count for key, count in found.items() if key in best}
    assert found == expected_itemsets(baskets, min_count, **mode, **limits)


@pytest.mark.parametrize("items", [40, 80])
def test_limits_and_kinds_prune_what_could_never_be_listed(items):
    whole = tuple(range(items))
    each_without_one = [whole[:n] + whole[n + 1 :] for n in whole]
    assert Mine([*each_without_one, whole], 1, kind="maximal")()[0] == {whole: 1}
    for kind in ("frequent", "closed"):
        found, _ = Mine([*each_without_one, whole], 1, kind=kind, min_length=items - 1)()
        assert found == dict.fromkeys(each_without_one, 2) | {whole: 1}


@pytest.mark.parametrize("workspace_bytes", [AMPLE, 300_000, 30_000])
@pytest.mark.parametrize(("count", "min_count"), [(6, 2), (14, 5)])
def test_long_baskets_are_searched_as_trees(workspace_bytes, count, min_count):
    rng = random.Random(count)
    baskets = [rng.sample(range(130), 100) for _ in range(count)]
    found, _ = Mine(baskets, min_count, max_length=3)(workspace_bytes=workspace_bytes)
    assert found == brute_force(baskets, min_count, 3)


def test_the_best_sets_of_pieces_merge_by_count_length_and_names():
    def piece(*rows):
        sets = [np.uint32(labels).tobytes() for labels, _ in rows]
        counts = [count for _, count in rows]
        return pa.record_batch(
            {"item": np.zeros(len(rows), np.uint32), "items": sets, "count": counts}
        )

    best = Best(3)
    best.add(piece(([0, 256], 5), ([0], 9), ([0, 3], 4)))
    best.add(piece(([0, 1], 5), ([0, 7, 8], 5)))
    assert list(best.finish()) == [piece(([0], 9), ([0, 7, 8], 5), ([0, 1], 5))]


def test_a_search_past_the_greatest_depth_is_refused():
    with pytest.raises(InputError, match="--max-length"):
        Mine([list(range(200))], 1, min_length=200)(workspace_bytes=4 * AMPLE)
