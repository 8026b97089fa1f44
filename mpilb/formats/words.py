"""The source for the words of text files."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.arrays.numbering import SLACK, Numbering
from mpilb.formats.lines import Lines
from mpilb.formats.text import BLOCK_BYTES, MOST_RECORD_BYTES, TextRange, read_records
from mpilb.memory import MB

_MOST_WORDS, _MOST_DISTINCT_WORDS, _MOST_DISTINCT_BYTES = 1 << 24, 1 << 20, 32 * MB
_MOST_BLOCK_BYTES = MOST_RECORD_BYTES + 2 * BLOCK_BYTES
_MOST_BLOCK_WORDS = _MOST_BLOCK_BYTES // 2


class Words(Lines):
    """What lies between white space, in a dictionary column named `word`."""

    def splits(self, workers: int) -> Iterator[tuple[list[TextRange], int]]:
        """Up to twice the usual size, since each ends with all its distinct words."""
        halves = list(super().splits(2 * workers))
        for pair in (halves[first : first + 2] for first in range(0, len(halves), 2)):
            yield [part for parts, _ in pair for part in parts], sum(size for _, size in pair)

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        words = _new_numbering()
        edges, line_ends = np.empty((2, _MOST_BLOCK_BYTES + len(SLACK)), np.uint32)
        for block in itertools.chain.from_iterable(map(read_records, split)):
            if _is_full(words):
                yield _batch_of(*words.finish())
                words = _new_numbering()
            text = np.frombuffer(block + SLACK, np.uint8)
            count, _ = kernels.tokens.split_at_spaces(text, len(block), edges, line_ends)
            words.add(text, edges[: 2 * count])
        yield _batch_of(*words.finish())


def _new_numbering() -> Numbering:
    """It has room for one more block until it is full."""
    return Numbering(
        _MOST_WORDS + _MOST_BLOCK_WORDS,
        _MOST_DISTINCT_WORDS + _MOST_BLOCK_WORDS,
        _MOST_DISTINCT_BYTES + _MOST_BLOCK_BYTES,
    )


def _is_full(words: Numbering) -> bool:
    large = len(words.offsets) > _MOST_DISTINCT_WORDS or words.offsets[-1] >= _MOST_DISTINCT_BYTES
    return bool(large or words.count >= _MOST_WORDS)


def _batch_of(codes: pa.Array, names: pa.Array) -> pa.RecordBatch:
    if np.frombuffer(names.buffers()[2], np.int8).min(initial=ord(" ")) < ord(" "):
        codes, names = _split_further(codes, names)
    return pa.record_batch({"word": pa.DictionaryArray.from_arrays(codes, names, safe=False)})


def _split_further(codes: pa.Array, names: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The kernel knows only ASCII's white space, and not a no-break space, for example."""
    parts = pc.utf8_split_whitespace(names)
    if parts.values.equals(names):
        return codes, names
    words = pc.if_else(pc.equal(parts.values, ""), None, parts.values).dictionary_encode()
    lists = pa.ListArray.from_arrays(parts.offsets, words.indices)
    return lists.take(codes).flatten().drop_null(), words.dictionary
