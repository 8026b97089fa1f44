"""Dictionary encoding, several times as fast as Arrow's on strings."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mpilb import kernels
from mpilb.arrays.columns import Strings

SLACK = bytes(64)
"""What the kernels may read beyond the end of a text."""

_STEP = 1 << 14
_MOST_CACHED_STRINGS = 1 << 15
_MOST_BYTES = 1 << 30


class Numbering:
    """Has room for so many strings. Only the part that is used becomes resident."""

    def __init__(self, most_strings: int, most_distinct: int, most_bytes: int) -> None:
        self.count = 0
        self._vocabulary = kernels.vocabulary.empty_vocabulary(most_distinct, most_bytes)
        self._codes = np.empty(most_strings, np.uint32)
        self._work = np.empty(_STEP, np.uint32), np.empty(_STEP, np.uint64)

    @property
    def offsets(self) -> NDArray[np.int32]:
        """Of the distinct strings."""
        return self._vocabulary.offsets[: self._vocabulary.size[0] + 1]

    def add(self, text: NDArray[np.uint8], edges: NDArray[np.uint32]) -> None:
        """The edges are each string's start and end."""
        for first in range(0, len(edges), 2 * _STEP):
            some = edges[first : first + 2 * _STEP]
            codes = self._codes[self.count : self.count + len(some) // 2]
            if self._vocabulary.size[0] < _MOST_CACHED_STRINGS:
                kernels.vocabulary.number_tokens(self._vocabulary, text, some, codes)
            else:
                room = self._work
                kernels.vocabulary.number_among_many(self._vocabulary, text, some, *room, codes)
            self.count += len(codes)

    def finish(self) -> tuple[pa.Array, pa.Array]:
        """The codes, and the strings that they stand for."""
        offsets = self.offsets
        buffers = map(pa.py_buffer, (offsets, self._vocabulary.text[: offsets[-1]]))
        names = pa.StringArray.from_buffers(len(offsets) - 1, *buffers)
        return pa.array(self._codes[: self.count].view(np.int32)), names


def encode(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Each value's code, and the distinct values, among which is null if there is any."""
    values = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if values.type != pa.string() or values.null_count or values.nbytes > _MOST_BYTES:
        encoded = values.dictionary_encode("encode").combine_chunks()
        return encoded.indices, encoded.dictionary
    numbering = Numbering(len(values), len(values), values.nbytes)
    for chunk in filter(len, values.chunks):
        ends, data = Strings.of(chunk)
        text = np.frombuffer(b"".join([data[ends[0] : ends[-1]].data, SLACK]), np.uint8)
        numbering.add(text, (ends - ends[0]).view(np.uint32).repeat(2)[1:-1])
    return numbering.finish()
