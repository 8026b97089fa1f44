"""The flat form: rows laid end to end, with a list of each item's occurrences.

It shares nothing between rows, so it costs nothing to build. That makes it the form for sparse
data, and for a group as it arrives.
"""

from typing import Any

from mpilb.kernels.jit import Bytes, In, Int64s, Ranks, kernel, routine
from mpilb.kernels.machine import (
    LANES,
    bit_length,
    copy_lanes,
    index,
    lanes_below,
    later,
    low_bits,
    lowest_bit,
    prefetch,
    signed,
)
from mpilb.kernels.workspace import FLAT, Workspace


@routine
def _lanes_within(rows: Ranks, at: int, size: int, low: int, high: int) -> int:
    inside = low_bits(min(LANES, size - at))
    return lanes_below(rows, at, high) & ~lanes_below(rows, at, low) & inside


@routine
def list_occurrences(work: Any, size: int, low: int, high: int, whole: bool) -> int:
    """Make the items from `low` up to `high` the root's children. Returns their occurrences' end.

    An occurrence is the start of what follows the item in its row, or of the `whole` row.
    """
    rows, counts = work.rows, work.counts
    for at in range(0, size, LANES):
        lanes = _lanes_within(rows, at, size, low, high)
        while lanes:
            counts[rows[index(at + lowest_bit(lanes))]] += 1
            lanes &= lanes - 1
    children = end = 0
    for item in range(low, high):
        if counts[item]:
            child = work.children[children]
            child.item, child.support, child.link = item, counts[item], end
            counts[item], end, children = end, end + counts[item], children + 1
    row_start = 0
    for at in range(0, size, LANES):
        lanes, row_ends = _lanes_within(rows, at, size, low, high), lanes_below(rows, at, 1)
        while lanes:
            lane = lowest_bit(lanes)
            item, start = rows[index(at + lane)], at + lane + 1
            if whole:
                earlier_ends = row_ends & low_bits(lane)
                start = at + bit_length(earlier_ends) if earlier_ends else row_start
            work.occurrences[counts[item]] = start
            counts[item] += 1
            lanes &= lanes - 1
        row_start = at + bit_length(row_ends) if row_ends else row_start
    for item in range(low, high):
        counts[item] = 0
    root = work.frames[work.cursor[0].root]
    root.form, root.first_mask, root.end_mask = FLAT, 0, 0
    root.first_child, root.next_child, root.end_child = 0, 0, children
    return end


@kernel
def index_rows(work: Workspace, size: int, low: int, high: int, perfect: int) -> None:
    """Make `work.rows[:size]` the root, with the items from `low` up to `high` as its children.

    The rows hold only items that are frequent there.
    """
    list_occurrences(work, size, low, high, False)
    root = work.frames[work.cursor[0].root]
    root.perfect, root.end_node, root.end_word = perfect, 1, 0


@routine
def project(work: Any, child: Any) -> tuple[int, int]:
    """Gather a child's prefixes into the projection. Returns its size and number of rows."""
    rows, projection = work.rows, work.projection
    starts = work.occurrences[child.link : child.link + child.support]
    size = 0
    for row in range(len(starts)):
        ahead = later(starts, row)
        prefetch(rows, ahead)
        prefetch(rows, ahead + LANES - 1)
        at = signed(starts[row])
        while True:
            copy_lanes(rows, at, projection, size)
            ends = lanes_below(rows, at, 1)
            if ends:
                break
            at, size = at + LANES, size + LANES
        size += lowest_bit(ends) + 1
    return size, len(starts)


@routine
def count_items(work: Any, size: int, min_count: int) -> int:
    """Count the projection's items, and list the frequent ones. Returns how many."""
    counts = work.counts
    counts[0] = min_count  # so that the end of a row never becomes frequent
    frequent = 0
    for item in work.projection[:size]:
        counts[item] += 1
        if counts[item] == min_count:
            work.candidates[frequent] = item
            frequent += 1
    return frequent


@routine
def clear_counts(work: Any, size: int, end_item: int) -> None:
    if end_item < LANES * size:
        for item in range(end_item):
            work.counts[index(item)] = 0
    else:
        for item in work.projection[:size]:
            work.counts[item] = 0
        work.counts[0] = 0


@kernel
def measure_rows(rows: In[Ranks], counts: Int64s, volumes: Int64s) -> None:
    """Add up each item's rows, and the ranks in them from that item on."""
    length = 0
    for at in range(len(rows) - 1, -1, -1):
        item = rows[index(at)]
        length = length + 1 if item else 1
        counts[item] += 1
        volumes[item] += length


@kernel
def select_rows(rows: In[Ranks], low: int, high: int, keep: In[Bytes], selected: Ranks) -> int:
    """Copy the rows that hold an item from `low` up to `high`, from there on, without the items
    that `keep` rules out. Returns their size. Needs one rank of slack."""
    size = 0
    wanted = False
    for item in rows:
        wanted |= low <= item < high
        selected[index(size)] = item
        size += wanted & ((item == 0) | (keep[item] != 0))
        wanted &= item != 0
    return size
