import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb.operators import key_table
from mpilb.operators.key_table import KeyTable
from mpilb.operators.key_types import pair_keys
from mpilb.operators.keys import Keys, encode_keys

SCHEMA = pa.schema({"number": pa.int64(), "text": pa.string()})
TEXTS = ["", "a", "a\0", "abcdefgh", "abcdefghi", "abcdefghj", None]
ROWS = st.lists(st.tuples(st.sampled_from([0, 1, -1, 2**40, None]), st.sampled_from(TEXTS)))


def keys_of(rows, columns):
    batch = pa.record_batch([[row[n] for row in rows] for n in range(2)], SCHEMA)
    fields = map(SCHEMA.field, columns)
    return encode_keys(batch, [pair_keys(f, f, (False, False), None, "lr").left for f in fields])


def test_a_longer_key_does_not_cancel_against_a_smaller_first_byte():
    keys, table = keys_of([(0, "2000000000"), (0, "10000000000"), (0, "1234567")], [1]), KeyTable()
    table.extend(keys)
    assert len(set(keys.hashes(0))) == 3
    assert table.look_up(keys).last_rows.tolist() == [0, 1, 2]


@given(ROWS.filter(len), ROWS, st.sampled_from([[0], [1], [0, 1]]), st.integers(1, 9))
def test_hashes_that_collide_never_make_a_match(build, probe, columns, room):
    hashes = Keys.hashes
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Keys, "hashes", lambda keys, seed: hashes(keys, seed) % np.uint64(8**seed + 1)
        )
        patch.setattr(key_table, "_BLOCK_ROWS", 3)
        table = KeyTable()
        table.extend(keys_of(build[: len(build) // 2 + 1], columns))
        table.extend(keys_of(build, columns))
        runs = list(table.pairs(table.look_up(keys_of(probe, columns)), room))
    assert all(len(run.probe_rows) <= room for run in runs)
    assert sorted(pair for run in runs for pair in zip(*run[:2], strict=True)) == [
        (row, other)
        for row, left in enumerate(probe)
        for other, right in enumerate(build)
        if all(left[n] is not None and left[n] == right[n] for n in columns)
    ]
