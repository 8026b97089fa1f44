import csv
import io
import itertools
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpilb import kernels


def split(text, delimiter=None):
    data = np.frombuffer(bytearray(text) + b"junk" * 16, np.uint8)
    edges, ends = np.empty((2, len(data)), np.uint32)
    if delimiter:
        tokens, lines = kernels.tokens.split_at_delimiter(
            data, len(text), ord(delimiter), edges, ends
        )
    else:
        tokens, lines = kernels.tokens.split_at_spaces(data, len(text), edges, ends)
    words = [data[start:end].tobytes() for start, end in edges[: 2 * tokens].reshape(-1, 2)]
    return [words[start:end] for start, end in itertools.pairwise([0, *ends[:lines]])]


@given(st.text("ab7é \t\r\n\x0b", max_size=200))
def test_white_space_is_split_as_python_splits_it(text):
    lines = re.split(b"[\r\n]", text.encode())
    assert split(text.encode() + b"\n") == [line.split() for line in lines]


@given(st.lists(st.lists(st.text('ab ,;"\n\r', max_size=6), max_size=5), max_size=8), st.booleans())
def test_cells_come_back_from_csv_trimmed(rows, quote_all):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerows(rows)
    expected = [[cell.strip().encode() for cell in row if cell.strip()] for row in rows]
    assert [*filter(None, split(text.getvalue().encode(), ","))] == [*filter(None, expected)]


@given(st.text('aaa ,,""\n\r', max_size=150), st.integers(0, 4), st.sampled_from(", "))
def test_quotes_are_scanned_alike_in_bulk_and_byte_by_byte(text, state, delimiter):
    def scan(part, state):
        return kernels.tokens.scan_quotes(np.frombuffer(part, np.uint8), state, ord(delimiter))

    for data in (text.encode(), b'"a,""\n",bb\n' * 7 + text.encode()):
        after, ends = state, []
        for at in range(len(data)):
            after, _, end = scan(data[at : at + 1], after)
            ends += [at + 1] * end
        assert scan(data, state) == (after, min(ends, default=0), max(ends, default=0))


def test_a_quote_inside_a_cell_is_a_character():
    assert split(b'5" nail, "a,b" ,c\n', ",") == [[b'5" nail', b"a,b", b"c"]]


@given(st.lists(st.binary(max_size=20) | st.sampled_from([b"x" * 8, b"x" * 9, b"x", b"x\0"])))
def test_strings_are_numbered_by_first_appearance(words):
    words += [b"filler %d" % number for number in range(600)] + words
    text = np.frombuffer(b"".join(words) + bytes(8), np.uint8)
    edges = np.cumsum([0, *map(len, words)]).astype(np.uint32).repeat(2)[1:-1].copy()
    vocabulary = kernels.vocabulary.empty_vocabulary(len(words), len(text))
    numbers = np.empty(len(words), np.uint32)
    kernels.vocabulary.number_tokens(vocabulary, text, edges, numbers)
    distinct = {word: number for number, word in enumerate(dict.fromkeys(words))}
    assert numbers.tolist() == [distinct[word] for word in words]
