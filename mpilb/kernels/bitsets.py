"""The form for rows that are dense but seldom equal: for each item, a column with a bit a row.

A database's columns lie end to end, each `words` long, in the order of their numbers. That of
number 0 takes the items that were left out.
"""

from typing import Any

from mpilb.kernels.jit import Int64s, UInt32s, routine
from mpilb.kernels.machine import bit_count, index, signed
from mpilb.kernels.workspace import COLUMNS

WORD_ROWS = 64
LEVELS = 16
"""Columns are chosen only where there is room for this many databases of their size."""

_LEAST_MASKS, _MOST_ROWS_PER_MASK = 64, 4
_MOST_ROWS_PER_COUNT = 1024
_WORDS_PER_STEP = 8
_ROWS_PER_CYCLE, _CYCLES_PER_PAIR, _CYCLES_PER_OCCURRENCE = 256, 6, 5


@routine
def words_for(rows: int) -> int:
    return (rows + WORD_ROWS - 1) // WORD_ROWS


@routine
def _stay_dense(rows: int, min_count: int) -> bool:
    """Columns never shrink, so the deepest nodes have to keep a fair share of their bits."""
    return rows <= _MOST_ROWS_PER_COUNT * min_count


@routine
def beat_masks(rows: int, masks: int, min_count: int) -> bool:
    """Given how many masks the rows have merged into."""
    return masks >= max(_LEAST_MASKS, rows // _MOST_ROWS_PER_MASK) and _stay_dense(rows, min_count)


@routine
def beat_lists(rows: int, items: int, occurrences: int, min_count: int) -> bool:
    """Columns try each pair of items, and lists or a tree only those that occur together."""
    pair_cost = rows / _ROWS_PER_CYCLE + _CYCLES_PER_PAIR
    together = (occurrences / items) ** 2 / rows
    return pair_cost < _CYCLES_PER_OCCURRENCE * together and _stay_dense(rows, min_count)


@routine
def claim(work: Any, frame: Any, items: int, words: int, levels: int) -> bool:
    """Make this the frame's form, if there is room for so many levels of its size."""
    size = (items + 1) * words
    if frame.first_word + levels * size > len(work.columns):
        return False
    frame.form, frame.words, frame.end_word = COLUMNS, words, frame.first_word + size
    return True


@routine
def cost(frame: Any) -> int:
    """Of counting in one column, in steps over one item of a row."""
    return signed(1 + frame.words // _WORDS_PER_STEP)


@routine
def start(frame: Any, number: int) -> int:
    """Where a column is on the stack."""
    return signed(frame.first_word + signed(number) * frame.words)


@routine
def fill(work: Any, frame: Any, size: int) -> None:
    """Turn the projection into the columns that the frame has claimed."""
    columns, words, row = work.columns[frame.first_word : frame.end_word], frame.words, 0
    for at in range(len(columns)):
        columns[index(at)] = 0
    for item in work.projection[:size]:
        columns[index(signed(work.number_of[item]) * words + (row >> 6))] |= 1 << (row & 63)
        row += item == 0


@routine
def count_both(columns: Int64s, one: int, other: int, words: int) -> int:
    count = 0
    for at in range(words):
        count += bit_count(columns[index(one + at)] & columns[index(other + at)])
    return count


@routine
def count_common(columns: Int64s, frame: Any, number: int, counts: UInt32s) -> None:
    """Count one column's rows in each of the first, as many as there are `counts`."""
    rows, first, words = start(frame, number), frame.first_word, frame.words
    if words == 1:  # A loop of its own, which takes several columns at once.
        word = columns[index(rows)]
        for other in range(len(counts)):
            counts[index(other)] = bit_count(columns[index(first + other)] & word)
    else:
        for other in range(1, len(counts)):
            counts[index(other)] = count_both(columns, rows, first + other * words, words)


@routine
def intersect(columns: Int64s, one: int, other: int, both: int, words: int) -> None:
    columns[index(both)] = columns[index(one)] & columns[index(other)]
    for at in range(1, words):
        columns[index(both + at)] = columns[index(one + at)] & columns[index(other + at)]
