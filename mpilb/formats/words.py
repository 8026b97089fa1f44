"""The source for the words of text files."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.formats.lines import MOST_SPLIT_BYTES, Lines
from mpilb.formats.text import BLOCK_BYTES, MOST_RECORD_BYTES, TextRange, read_records

_MOST_WORDS, _MOST_DISTINCT_WORDS = 1 << 23, 1 << 19
_MOST_BLOCK_BYTES = MOST_RECORD_BYTES + 2 * BLOCK_BYTES
_SLACK = bytes(64)


class Words(Lines):
    """What lies between white space, in a dictionary column named `word`."""

    def read(self, split: list[TextRange], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        batch = _Batch()
        for block in itertools.chain.from_iterable(map(read_records, split)):
            if batch.is_full:
                yield batch.finish()
                batch = _Batch()
            batch.add(block)
        yield batch.finish()


class _Batch:
    """Has room for one more block until it is full. Only what is used becomes resident."""

    def __init__(self) -> None:
        self._vocabulary = kernels.vocabulary.empty_vocabulary(
            _MOST_DISTINCT_WORDS + _MOST_BLOCK_BYTES // 2, MOST_SPLIT_BYTES + _MOST_BLOCK_BYTES
        )
        self._codes = np.empty(_MOST_WORDS + _MOST_BLOCK_BYTES // 2, np.uint32)
        self._edges, self._line_ends = np.empty((2, _MOST_BLOCK_BYTES + len(_SLACK)), np.uint32)
        self._words = 0

    @property
    def is_full(self) -> bool:
        distinct = self._vocabulary.size[0]
        spelled = self._vocabulary.offsets[distinct] >= MOST_SPLIT_BYTES
        return bool(spelled or distinct >= _MOST_DISTINCT_WORDS or self._words >= _MOST_WORDS)

    def add(self, block: bytes) -> None:
        text = np.frombuffer(block + _SLACK, np.uint8)
        count, _ = kernels.tokens.split_at_spaces(text, len(block), self._edges, self._line_ends)
        codes = self._codes[self._words : self._words + count]
        kernels.vocabulary.number_tokens(self._vocabulary, text, self._edges, codes)
        self._words += count

    def finish(self) -> pa.RecordBatch:
        offsets = self._vocabulary.offsets[: self._vocabulary.size[0] + 1]
        text = self._vocabulary.text[: offsets[-1]]
        names = pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))
        codes = pa.array(self._codes[: self._words].view(np.int32))
        if len(text) and text.view(np.int8).min() < ord(" "):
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
