"""Turn baskets into what the search reads: rows of ranks, dealt out to groups.

A row holds a basket's frequent items, the rarest first, and ends with a zero. What follows an item
in its row is that item's prefix: the commoner items that were bought with it.
"""

from typing import Annotated

import numpy as np

from mpilb.kernels.jit import Array, Elements, In, Int32s, Int64s, Ranks, UInt32s, kernel
from mpilb.kernels.machine import LANES, copy_lanes, index, signed
from mpilb.kernels.sorting import sort_into

Codes = Annotated[Array, Elements(np.uint16, np.uint32)]
"""Items as places in one batch's dictionary."""

CUT = np.dtype([("group", np.uint32), ("start", np.uint32), ("length", np.uint32)], align=True)
Cuts = Annotated[Array, Elements(CUT)]


@kernel
def count_items(offsets: In[Int32s], codes: In[Codes], last_seen: UInt32s, counts: UInt32s) -> None:
    """Count the baskets that hold each item. Both results come as zeros."""
    for basket in range(1, len(offsets)):
        for at in range(offsets[basket - 1], offsets[basket]):
            code = codes[index(at)]
            counts[code] += last_seen[code] != basket
            last_seen[code] = basket


@kernel
def recode(
    offsets: In[Int32s],
    codes: In[Codes],
    rank_of_code: In[Ranks],
    last_seen: UInt32s,
    unsorted: Ranks,
    rows: Ranks,
    row_ends: UInt32s,
) -> int:
    """Make a row of each basket. An infrequent item has rank 0. Returns the number of rows."""
    kept = count = 0
    for basket in range(1, len(offsets)):
        start = kept
        for at in range(offsets[basket - 1], offsets[basket]):
            code = codes[index(at)]
            unsorted[index(kept)] = rank = rank_of_code[code]
            kept += (rank != 0) & (last_seen[code] != basket)
            last_seen[code] = basket
        if kept > start:
            kept += 1
            row_ends[index(count)] = kept
            count += 1
    start = 0
    for end in row_ends[:count]:
        sort_into(unsorted, start, end - 1 - start, rows, end - 2, -1)
        rows[index(end - 1)] = 0
        start = signed(end)
    return count


@kernel
def find_cuts(
    rows: In[Ranks], row_ends: In[UInt32s], group_of_rank: In[UInt32s], whole: bool, cuts: Cuts
) -> int:
    """Find each group's share of each row: from its first item there, or else the `whole` row.

    Returns the number of cuts.
    """
    count = start = 0
    for row_end in row_ends:
        end, group = signed(row_end), -1
        for at in range(start, end - 1):
            before, group = group, signed(group_of_rank[rows[index(at)]])
            first = start if whole else at
            cut = cuts[index(count)]
            cut.group, cut.start, cut.length = group, first, end - first
            count += group != before
        start = end
    return count


@kernel
def measure_cuts(cuts: In[Cuts], most_items: int, sizes: Int64s) -> int:
    """Add up the groups' `sizes`, until those pass `most_items`. Returns the cuts taken."""
    count = items = 0
    while count < len(cuts) and items < most_items:
        cut = cuts[index(count)]
        sizes[cut.group] += cut.length
        items, count = items + cut.length, count + 1
    return count


@kernel
def copy_cuts(rows: In[Ranks], cuts: In[Cuts], places: Int64s, shares: Ranks) -> None:
    """Copy each cut to its group's place. The rows and each place need `LANES` of slack."""
    for cut in cuts:
        group, start, length = cut.group, signed(cut.start), signed(cut.length)
        place = signed(places[group])
        places[group] = place + length
        copy_lanes(rows, start, shares, place)
        for done in range(LANES, length, LANES):
            copy_lanes(rows, start + done, shares, place + done)


@kernel
def group_codes(baskets: In[Int32s], codes: In[Int32s], offsets: Int32s, grouped: Int32s) -> None:
    """Bring each basket's codes together, without the negative ones.

    `offsets` comes as zeros, with one to spare at its end.
    """
    for row in range(len(codes)):
        offsets[index(baskets[row] + 2)] += codes[row] >= 0
    for at in range(1, len(offsets)):
        offsets[at] += offsets[at - 1]
    for row in range(len(codes)):
        if codes[row] >= 0:
            end = index(baskets[row] + 1)
            grouped[index(offsets[end])] = codes[row]
            offsets[end] += 1
