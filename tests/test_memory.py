import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb import InputError
from mpilb.memory import parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("512MB", 512e6), ("512 MiB", 2**29), ("1.5g", 1.5e9), ("100", 100), (4096, 4096)],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text, "--memory") == size


@given(st.text("0123456789.eGiBM -", max_size=400))
def test_any_text_is_a_positive_size_or_is_refused(text):
    try:
        size = parse_size(text, "--memory")
    except InputError:
        size = None
    assert size is None or size > 0
