"""Gather, compare and rank strings that are laid out as Arrow lays them out."""

from typing import Annotated

import numpy as np

from mpilb.kernels.jit import Array, Bytes, Elements, In, Int32s, Int64s, UInt64s, kernel, routine
from mpilb.kernels.machine import LANES, copy_lanes, index, later, load_word, prefetch, signed

Offsets = Annotated[Array, Elements(np.int32, np.int64)]


@kernel
def locate(offsets: In[Offsets], rows: In[Int32s], starts: Offsets, ends: Offsets) -> int:
    """Find where these rows' strings start, and their offsets in a copy. Returns its size."""
    size = ends[0] = 0
    for at in range(len(rows)):
        prefetch(offsets, later(rows, at))
        starts[at] = start = offsets[index(rows[at])]
        size += offsets[index(rows[at] + 1)] - start
        ends[index(at + 1)] = size
    return size


@kernel
def gather(text: In[Bytes], starts: In[Offsets], ends: In[Offsets], copy: Bytes) -> None:
    """The copy needs `LANES` of slack."""
    for at in range(len(ends) - 1):
        prefetch(text, later(starts, at))
        start, place = signed(starts[at]), signed(ends[at])
        length = ends[index(at + 1)] - place
        if start + length + LANES <= len(text):
            copy_lanes(text, start, copy, place)
            for done in range(LANES, length, LANES):
                copy_lanes(text, start + done, copy, place + done)
        else:
            for done in range(length):
                copy[index(place + done)] = text[index(start + done)]


@routine
def same_bytes(text: Bytes, start: int, other: Bytes, other_start: int, length: int) -> bool:
    """Word by word, of which the last two may overlap."""
    differ = np.uint64(0)
    if length < 8:
        for at in range(length):
            differ |= np.uint64(text[index(start + at)] ^ other[index(other_start + at)])
    else:
        for step in range(0, length, 8):
            at = min(step, length - 8)
            differ |= load_word(text, start + at) ^ load_word(other, other_start + at)
    return bool(differ == 0)


@kernel
def first_words(offsets: In[Int64s], text: In[Bytes], words: UInt64s) -> None:
    """Each string's first eight bytes, padded with zeros, the first in the lowest bits."""
    for row in range(len(words)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        if length >= 8:
            words[row] = load_word(text, start)
        else:
            words[row] = 0
            for at in range(length):
                words[row] |= np.uint64(text[index(start + at)]) << np.uint64(8 * at)
