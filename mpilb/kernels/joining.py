"""A hash table over the keys of a join's build side, and its probing.

The table knows a key as a word. Where that is only its hash, `keep_same_words` and
`keep_same_strings` check what was found. Where `valid` is not empty, a zero in it marks a row that
matches nothing.

Whether a slot is the right one cannot be predicted, so no branch depends on it. A block of rows
tries one slot each, and those that have to go on are listed for another round.
"""

from typing import Annotated

import numpy as np

from mpilb.kernels.hashing import mix
from mpilb.kernels.jit import Array, Bytes, Elements, In, Int32s, Int64s, UInt64s, kernel, routine
from mpilb.kernels.machine import PREFETCH_DISTANCE, index, later, prefetch, signed
from mpilb.kernels.strings import same_bytes

# One for each distinct key: its last row, from which `earlier` leads to the others.
SLOT = np.dtype([("word", np.uint64), ("row", np.int32), ("count", np.int32)], align=True)
Slots = Annotated[Array, Elements(SLOT)]

# A row that takes part in another round, at a slot, or at a place in a list of pairs.
SEEKER = np.dtype([("row", np.uint32), ("at", np.uint32), ("match", np.int32)], align=True)
Seekers = Annotated[Array, Elements(SEEKER)]

NO_ROW = -1


@routine
def _line_up(slots: Slots, words: UInt64s, valid: Bytes, first: int, seekers: Seekers) -> int:
    """List the valid rows of a block, each at the slot where it starts. Returns how many."""
    count = 0
    for row in range(first, min(first + len(seekers), len(words))):
        home = signed(mix(words[index(row)]) >> np.uint64(33)) * len(slots) >> 31
        seekers[index(count)].row, seekers[index(count)].at = row, home
        prefetch(slots, home)
        count += not len(valid) or valid[index(row)] != 0
    return count


@routine
def _move_on(slots: Slots, seekers: Seekers, place: int, row: int, at: int) -> None:
    following = (signed(at) + 1) * (signed(at) + 1 < len(slots))
    seekers[index(place)].row, seekers[index(place)].at = row, following
    prefetch(slots, following)


@kernel
def insert(
    slots: Slots,
    earlier: Int32s,
    words: In[UInt64s],
    valid: In[Bytes],
    first: int,
    seekers: Seekers,
) -> None:
    """Add the rows from `first` on, whose `earlier` is NO_ROW. There are more slots than rows.

    Rows with the same key move in step, so they are chained in their order.
    """
    for block in range(first, len(words), len(seekers)):
        seeking = _line_up(slots, words, valid, block, seekers)
        while seeking:
            tried, seeking = seeking, 0
            for place in range(tried):
                row, at = seekers[place].row, seekers[place].at
                slot, word = slots[at], words[row]
                is_free, is_same = slot.count == 0, (slot.count != 0) & (slot.word == word)
                settles = is_free | is_same
                earlier[row] = (slot.row + 1) * is_same - 1
                slot.word |= word * np.uint64(is_free)
                slot.row += (signed(row) - slot.row) * settles
                slot.count += settles
                _move_on(slots, seekers, seeking, row, at)
                seeking += not settles


@kernel
def look_up(
    slots: Slots,
    words: In[UInt64s],
    valid: In[Bytes],
    last_rows: Int32s,
    counts: Int32s,
    seekers: Seekers,
) -> None:
    """Find each probe row's number of matches, and the last of them. Both come as zeros."""
    for block in range(0, len(words), len(seekers)):
        seeking = _line_up(slots, words, valid, block, seekers)
        while seeking:
            tried, seeking = seeking, 0
            for place in range(tried):
                row, at = seekers[place].row, seekers[place].at
                count, is_same = slots[at].count, slots[at].word == words[row]
                last_rows[row], counts[row] = slots[at].row, count * is_same
                _move_on(slots, seekers, seeking, row, at)
                seeking += (count != 0) & (not is_same)


@kernel
def keep_same_words(known: In[UInt64s], words: In[UInt64s], rows: Int32s, counts: Int32s) -> None:
    """Take the count from each row whose word is not that of its known row."""
    for at in range(len(words)):
        prefetch(known, later(rows, at))
        counts[at] *= known[index(rows[at])] == words[at]


@kernel
def keep_same_strings(
    known_offsets: In[Int64s],
    known_text: In[Bytes],
    offsets: In[Int64s],
    text: In[Bytes],
    rows: Int32s,
    counts: Int32s,
) -> None:
    for at in range(len(rows)):
        prefetch(known_offsets, later(rows, at + PREFETCH_DISTANCE))
        prefetch(known_text, known_offsets[index(later(rows, at))])
        known, start = known_offsets[index(rows[at])], offsets[at]
        length = offsets[index(at + 1)] - start
        known_length = known_offsets[index(rows[at] + 1)] - known
        same = same_bytes(text, start, known_text, known, min(length, known_length))
        counts[at] *= same & (length == known_length)


@kernel
def place_directly(places: Int32s, words: In[UInt64s], least: int) -> bool:
    """Note each row, plus one, at its key's distance from the least. Returns if keys are unique."""
    for row in range(len(words)):
        prefetch(places, later(words, row) - np.uint64(least))
        place = words[row] - np.uint64(least)
        if places[place]:
            return False
        places[place] = row + 1
    return True


@kernel
def look_up_directly(
    places: Int32s, least: int, words: In[UInt64s], valid: In[Bytes], rows: Int32s, counts: Int32s
) -> None:
    """The last place is a zero, which stands for every key beyond the others."""
    beyond = index(len(places) - 1)
    for row in range(len(words)):
        prefetch(places, signed(min(later(words, row) - np.uint64(least), beyond)))
        found = places[min(words[row] - np.uint64(least), beyond)]
        rows[row], counts[row] = found - 1, (found > 0) & (not len(valid) or valid[row] != 0)


@kernel
def list_pairs(
    earlier: Int32s,
    last_rows: Int32s,
    counts: Int32s,
    first: int,
    end: int,
    probe_rows: Int32s,
    build_rows: Int32s,
    seekers: Seekers,
) -> None:
    """List the pairs of some probe rows. A block of chains is followed one link at a time, so that
    their loads overlap."""
    pairs = 0
    for block in range(first, end, len(seekers)):
        seeking = 0
        for row in range(block, min(block + len(seekers), end)):
            seeker = seekers[index(seeking)]
            seeker.row, seeker.match, seeker.at = row, last_rows[index(row)], pairs
            seeking, pairs = seeking + (counts[index(row)] > 0), pairs + counts[index(row)]
        while seeking:
            tried, seeking = seeking, 0
            for place in range(tried):
                row, match, at = seekers[place].row, seekers[place].match, seekers[place].at
                probe_rows[at], build_rows[at], link = row, match, earlier[index(match)]
                seeker = seekers[index(seeking)]
                seeker.row, seeker.match, seeker.at = row, link, at + 1
                seeking += link != NO_ROW


@kernel
def follow(earlier: Int32s, match: int, build_rows: Int32s) -> int:
    """List one key's rows from `match` on, as many as there is room for. Returns the next."""
    for at in range(len(build_rows)):
        build_rows[at], match = match, earlier[index(match)]
    return match


@kernel
def spread_marks(earlier: Int32s, marks: Bytes) -> None:
    """Pass each mark on the last row of a key on to its other rows."""
    for row in range(len(marks) - 1, -1, -1):
        if marks[index(row)] and earlier[index(row)] != NO_ROW:
            marks[index(earlier[index(row)])] = 1
