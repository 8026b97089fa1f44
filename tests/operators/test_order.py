import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb.operators.order import Order

VALUES = {
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.sampled_from([0.0, -0.0]) | st.floats(),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.decimal128(6, 2): st.decimals(-99, 99, places=2),
    pa.string(): st.text("a\0é😀", max_size=10),
    pa.binary(): st.binary(max_size=3).map(lambda end: b"a long start" + end),
    pa.binary(2): st.binary(min_size=2, max_size=2),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@given(data=st.data(), descending=st.sets(st.sampled_from("ab")))
def test_the_order_is_arrows(kind, data, descending):
    values = data.draw(st.lists(st.none() | VALUES[kind], min_size=1, max_size=12)) * 2
    keys = pa.record_batch({"a": pa.array(values, kind), "b": [n % 5 for n in range(len(values))]})[
        1:
    ]
    ways = [(name, "descending" if name in descending else "ascending") for name in "ab"]
    found = Order("ab", descending).indices(keys)
    assert found.tolist() == pc.sort_indices(keys, ways).to_pylist()
