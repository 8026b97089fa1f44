"""The stage FP alone, with so little memory or patience that every path through it is taken."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb import InputError
from mpilb.jobs.pfp import growth
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.unit import CURRENT

from support import brute_force, itemsets_of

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
    def __init__(self, baskets, min_count, max_length):
        counts = Counter(item for basket in baskets for item in set(basket))
        names = [name for name, count in counts.most_common() if count >= min_count]
        ranked = {"item": pa.array(names, pa.int64()), "group": np.zeros(len(names), np.uint32)}
        self.ranking = Ranking(pa.table(ranked))
        rank = {name: number + 1 for number, name in enumerate(names)}
        rows = [sorted({0, *(rank.get(item, 0) for item in b)}, reverse=True) for b in baskets]
        self.group = Group(pa.record_batch({"rank": np.array(row, np.uint16)}) for row in rows)
        self.totals = {"baskets": len(baskets), "min_count": min_count}
        self.max_length = max_length

    def __call__(self, piece=None, workspace_bytes=AMPLE, patience=float("inf")):
        unit = LoneUnit(piece, self.totals, patience)
        token = CURRENT.set(unit)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(growth, "_LEAST_WORKSPACE_BYTES", workspace_bytes)
            patch.setattr(growth, "_EFFORT", 200)
            batches = list(growth.search_group(self.max_length, self.group, self.ranking))
        CURRENT.reset(token)
        return itemsets_of(pa.Table.from_batches(batches)), unit.division


def random_baskets(rng, shape):
    if shape == "dense":
        return [[i for i in range(13) if i < 2 or rng.random() < 0.75] for _ in range(12)]
    if shape == "equal":
        return [list(range(12))] * 3 + [[0, 1]]
    # Item 99 meets more of the commoner items than a mask holds.
    common = [[0, 1, *rng.sample(range(2, 90), 4)] for _ in range(150)]
    return common + [[99, *rng.sample(range(2, 90), 6)] for _ in range(30)]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from(["dense", "equal", "sparse"]),
    min_count=st.integers(1, 3),
    max_length=st.none() | st.integers(1, 5),
)
def test_pieces_and_reruns_agree_whatever_the_memory(seed, shape, min_count, max_length):
    rng = random.Random(seed)
    baskets = random_baskets(rng, shape)
    mine = Mine(baskets, min_count, max_length)
    sizes = [AMPLE, 20_000, 3_000, 600]
    found, pieces, divisions = {}, [None], 0
    while pieces:
        patience = rng.randrange(6) if divisions < 8 else float("inf")
        some, division = mine(pieces.pop(), rng.choice(sizes), patience)
        assert not some.keys() & found.keys()
        found |= some
        if division:
            assert mine(division[0], rng.choice(sizes))[0] == some
            pieces += division[1]
            divisions += 1
    assert found == brute_force(baskets, min_count, max_length)


@pytest.mark.parametrize("workspace_bytes", [AMPLE, 300_000, 30_000])
@pytest.mark.parametrize(("count", "min_count"), [(6, 2), (14, 5)])
def test_long_baskets_are_searched_as_trees(workspace_bytes, count, min_count):
    rng = random.Random(count)
    baskets = [rng.sample(range(130), 100) for _ in range(count)]
    found, _ = Mine(baskets, min_count, 3)(workspace_bytes=workspace_bytes)
    assert found == brute_force(baskets, min_count, 3)


def test_a_result_beyond_any_disk_is_refused():
    deep = growth.Span(tuple(range(100, 30, -1)), growth.Span().stop)
    with pytest.raises(InputError, match="--max-length"):
        Mine([list(range(100))], 1, None)(deep)
