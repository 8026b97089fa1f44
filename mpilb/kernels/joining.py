"""A hash table over the keys of a join's build side, and its probing.

A key is a word. Where `offsets` is not empty, that word is only a hash, and the key itself is
`text[offsets[row] : offsets[row + 1]]`. Where `valid` is not empty, a zero in it marks a row that
matches nothing.
"""

from typing import Annotated

import numpy as np

from mpilb.kernels.hashing import mix
from mpilb.kernels.jit import Array, Bytes, Elements, In, Int32s, Int64s, UInt64s, kernel, routine
from mpilb.kernels.machine import index, load_word, prefetch, signed

# One for each distinct key: its last row, from which `earlier` leads to the others.
SLOT = np.dtype([("word", np.uint64), ("row", np.int32), ("count", np.int32)], align=True)
Slots = Annotated[Array, Elements(SLOT)]

NO_ROW = -1
_PREFETCH_DISTANCE = 24


@routine
def _home(word: np.uint64, slots: Slots) -> int:
    return signed(mix(word) >> np.uint64(33)) * len(slots) >> 31


@routine
def _same_text(
    offsets: Int64s, text: Bytes, row: int, other_offsets: Int64s, other_text: Bytes, other: int
) -> bool:
    start, other_start = offsets[index(row)], other_offsets[index(other)]
    length = offsets[index(row + 1)] - start
    if length != other_offsets[index(other + 1)] - other_start:
        return False
    for at in range(0, length - 7, 8):
        if load_word(text, start + at) != load_word(other_text, other_start + at):
            return False
    for at in range(length & ~7, length):
        if text[index(start + at)] != other_text[index(other_start + at)]:
            return False
    return True


@routine
def _find(
    slots: Slots,
    known_offsets: Int64s,
    known_text: Bytes,
    words: UInt64s,
    offsets: Int64s,
    text: Bytes,
    row: int,
) -> int:
    """The slot of a row's key, or the empty one where it belongs."""
    prefetch(slots, _home(words[index(min(row + _PREFETCH_DISTANCE, len(words) - 1))], slots))
    word = words[index(row)]
    at = _home(word, slots)
    while slots[index(at)].count:
        slot = slots[index(at)]
        if slot.word == word and (
            not len(offsets) or _same_text(offsets, text, row, known_offsets, known_text, slot.row)
        ):
            break
        at = at + 1 if at + 1 < len(slots) else 0
    return at


@kernel
def insert(
    slots: Slots,
    earlier: Int32s,
    words: In[UInt64s],
    valid: In[Bytes],
    offsets: In[Int64s],
    text: In[Bytes],
    first: int,
) -> None:
    """Add the rows from `first` on. There have to be more slots than rows."""
    for row in range(first, len(words)):
        earlier[index(row)] = NO_ROW
        if not len(valid) or valid[index(row)]:
            slot = slots[index(_find(slots, offsets, text, words, offsets, text, row))]
            if slot.count:
                earlier[index(row)] = slot.row
            slot.word, slot.row, slot.count = words[index(row)], row, slot.count + 1


@kernel
def look_up(
    slots: Slots,
    known_offsets: In[Int64s],
    known_text: In[Bytes],
    words: In[UInt64s],
    valid: In[Bytes],
    offsets: In[Int64s],
    text: In[Bytes],
    last_rows: Int32s,
    counts: Int32s,
) -> int:
    """Find each probe row's number of matches, and the last of them. Returns the most."""
    most = 0
    for row in range(len(words)):
        counts[row] = 0
        if not len(valid) or valid[row]:
            slot = slots[index(_find(slots, known_offsets, known_text, words, offsets, text, row))]
            last_rows[row], counts[row] = slot.row, slot.count
            most = max(most, slot.count)
    return most


@kernel
def place_directly(places: Int32s, words: In[UInt64s], least: int) -> bool:
    """Note each row, plus one, at its key's distance from the least. Returns if keys are unique."""
    for row in range(len(words)):
        place = words[row] - np.uint64(least)
        if places[place]:
            return False
        places[place] = row + 1
    return True


@kernel
def look_up_directly(
    places: Int32s, least: int, words: In[UInt64s], valid: In[Bytes], rows: Int32s, counts: Int32s
) -> int:
    most = 0
    for row in range(len(words)):
        place = words[row] - np.uint64(least)
        found = (
            places[place] if place < index(len(places)) and (not len(valid) or valid[row]) else 0
        )
        rows[row], counts[row] = found - 1, found > 0
        most |= found > 0
    return most


@kernel
def list_pairs(
    earlier: Int32s,
    last_rows: Int32s,
    counts: Int32s,
    row: int,
    match: int,
    probe_rows: Int32s,
    build_rows: Int32s,
) -> tuple[int, int, int]:
    """Fill the two lists with pairs, from a probe row's next match, or NO_ROW for its first.

    Stops within a row only if that row's matches do not fit by themselves. Returns the number of
    pairs, and the row and match to go on from.
    """
    pairs = 0
    while row < len(counts):
        if match == NO_ROW and counts[index(row)]:
            if pairs and pairs + counts[index(row)] > len(probe_rows):
                break
            match = last_rows[index(row)]
        while match != NO_ROW and pairs < len(probe_rows):
            probe_rows[index(pairs)], build_rows[index(pairs)] = row, match
            pairs += 1
            match = earlier[index(match)] if counts[index(row)] > 1 else NO_ROW
        if match != NO_ROW:
            break
        row += 1
    return pairs, row, match


@kernel
def spread_marks(earlier: Int32s, marks: Bytes) -> None:
    """Pass each mark on the last row of a key on to its other rows."""
    for row in range(len(marks) - 1, -1, -1):
        if marks[index(row)] and earlier[index(row)] != NO_ROW:
            marks[index(earlier[index(row)])] = 1
