import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mpilb.arrays.columns import compact, take
from mpilb.arrays.numbering import encode

TEXTS = st.lists(st.none() | st.text("abé", max_size=70), min_size=1, max_size=40)


@given(TEXTS, st.sampled_from(["string", "large_string", "binary"]), st.data())
def test_strings_are_taken_as_arrow_takes_them(texts, kind, data):
    column = pa.array(["skipped", *texts]).cast(kind)[1:]
    rows = np.array(data.draw(st.lists(st.integers(0, len(texts) - 1))), np.int64)
    taken = take(column, rows)
    taken.validate(full=True)
    assert taken.equals(column.take(rows))


@given(TEXTS, st.integers(0, 40))
def test_a_compact_dictionary_holds_only_what_is_used(texts, first):
    column = compact(pa.array(texts, pa.string()).dictionary_encode()[first:])
    assert column.to_pylist() == texts[first:]
    assert set(column.dictionary.to_pylist()) == set(texts[first:]) - {None}


@given(TEXTS)
def test_codes_stand_for_distinct_values(texts):
    codes, distinct = encode(pa.chunked_array([texts[:3], texts[3:]], pa.string()))
    assert distinct.take(codes).to_pylist() == texts
    assert len(distinct) == len(set(texts))
