"""One unit's join, with so little memory or patience that every path through it is taken."""

import itertools
import random
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpilb.operators import join, join_index, spill
from mpilb.operators.join import Joiner, Rows, Work
from mpilb.operators.join_spec import JoinSpec
from mpilb.operators.key_types import pair_keys

from support import rows_of, sql_join


class LoneUnit:
    def __init__(self, folder, room_bytes, pieces_wanted):
        self.pieces_wanted, self.division = pieces_wanted, None
        self.free_bytes = lambda: room_bytes
        self.spill_path = lambda numbers=itertools.count(): folder / str(next(numbers))  # noqa: B008
        self.check = self.count = lambda *_: None

    def cached(self, _key, make):
        return make()

    def divide(self, done, pieces):
        assert self.division is None
        self.division = done, list(pieces)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    how=st.sampled_from(["inner", "left", "right", "full", "semi", "anti"]),
    build=st.integers(0, 1),
)
def test_pieces_and_reruns_agree_whatever_the_memory(tmp_path, seed, how, build):
    rng = random.Random(seed)
    keys = [None, *[0] * rng.choice([1, 30]), *range(40)]
    tables = [
        pa.table({"k": pa.array(rng.choices(keys, k=80), pa.int64()), name: range(80)})
        for name in "ab"
    ]
    pair = pair_keys(*(table.schema.field("k") for table in tables), (False, False), None, "lr")
    spec = JoinSpec(how, [table.schema for table in tables], [pair])
    sides = [Rows(lambda _, t=table: t.to_batches(7), table.nbytes) for table in tables]

    def attempt(work, pieces_wanted):
        unit = LoneUnit(tmp_path, rng.choice([10**9, 10**9, 3000, 600]), pieces_wanted)
        batches = list(Joiner(unit, spec, lambda piece: piece).join(sides, work))
        return rows_of(pa.Table.from_batches(batches, spec.schema)), unit.division

    with pytest.MonkeyPatch.context() as patch:
        for name in ("_RESERVE_BYTES", "_LEAST_ROOM_BYTES", "_LEAST_ROWS_TO_DIVIDE"):
            patch.setattr(join, name, 1)
        patch.setattr(join, "_PROBE_BATCH_BYTES", 300)
        patch.setattr(spill, "PARTS", 3)
        patch.setattr(join_index, "_BATCH_BYTES", 500)
        found, pieces = Counter(), [Work.of(spec, build)]
        while pieces:
            some, division = attempt(pieces.pop(), rng.choice([0, 3, 3]))
            found += some
            if division:
                assert attempt(division[0], 0)[0] == some
                pieces += division[1]
    assert found == rows_of(sql_join(*tables, ["k"], how))
