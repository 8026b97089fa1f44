"""Finish itemsets that were found, which are runs of labels between offsets."""

import numpy as np

from mpilb.kernels.hashing import mix
from mpilb.kernels.jit import Bytes, In, Int32s, Int64s, UInt32s, kernel, routine
from mpilb.kernels.machine import index, later, prefetch, signed
from mpilb.kernels.sorting import sort_into


@kernel
def sort_labels(offsets: In[Int32s], labels: UInt32s, ordered: UInt32s) -> None:
    """Copy out each itemset with its labels in ascending order. These need `LANES` of slack."""
    for row in range(len(offsets) - 1):
        sort_into(labels, offsets[row], offsets[row + 1] - offsets[row], ordered, offsets[row], 1)


@kernel
def take_one_out(
    offsets: In[Int32s],
    labels: In[UInt32s],
    least: In[UInt32s],
    movable: In[Bytes],
    rest_offsets: Int32s,
    rest: UInt32s,
    origins: UInt32s,
    taken: UInt32s,
) -> int:
    """List each way to take a movable label, from its row's `least` on, out of a set of several.

    Returns how many there are.
    """
    count = end = rest_offsets[0] = 0
    for row in range(len(offsets) - 1):
        itemset = labels[offsets[row] : offsets[row + 1]]
        for label in itemset:
            if len(itemset) > 1 and label >= least[row] and movable[label]:
                for other in itemset:
                    rest[index(end)] = other
                    end += other != label
                origins[count], taken[count] = row, label
                count += 1
                rest_offsets[count] = end
    return count


@kernel
def hash_sets(offsets: In[Int32s], labels: In[UInt32s], seed: int, hashes: Int64s) -> None:
    for row in range(len(hashes)):
        state = mix(np.uint64(seed))
        for label in labels[offsets[row] : offsets[row + 1]]:
            state = mix(state + np.uint64(label))
        hashes[row] = state


@routine
def _find_pair(table: Int64s, hashes: Int64s, row: int) -> int:
    """Where a hash is, or would go, in an open table of pairs of a hash and a count."""
    places = len(table) - 2  # as a mask, since the length is a power of two
    prefetch(table, later(hashes, row) & places)
    at = hashes[row] & places
    while table[index(at + 1)] and table[index(at)] != hashes[row]:
        at = (at + 2) & places
    return signed(at)


@kernel
def store_counts(table: Int64s, hashes: In[Int64s], counts: In[Int64s]) -> bool:
    """The table starts as zeros. Returns whether all hashes were new."""
    for row in range(len(hashes)):
        at = _find_pair(table, hashes, row)
        if table[index(at + 1)]:
            return False
        table[index(at)], table[index(at + 1)] = hashes[row], counts[row]
    return True


@kernel
def look_up_counts(table: In[Int64s], hashes: In[Int64s], counts: Int64s) -> None:
    for row in range(len(hashes)):
        counts[row] = table[index(_find_pair(table, hashes, row) + 1)]
