"""A closed set's database as columns of bits.

This is the form for a few long baskets, whose items may never become few enough for masks, and
for many that are seldom equal.
"""

from typing import Any

from mpilb.kernels import bitsets
from mpilb.kernels.jit import routine
from mpilb.kernels.lattice import Lattice, absorb_children, skip_children
from mpilb.kernels.machine import index, signed


@routine
def is_covered(work: Lattice, parent: Any, child: Any) -> bool:
    """Whether a witness is in all the child's rows. Most children of long baskets end here."""
    if parent.words > 1:
        return False  # The counts will tell.
    columns = work.columns[parent.first_word : parent.end_word]
    rows, covering = columns[child.item], 0
    for later in range(signed(child.item) + 1, len(columns)):
        covering += rows & ~columns[index(later)] == 0
    return covering > 0


@routine
def count_items(work: Lattice, parent: Any, child: Any) -> int:
    """Count the items in the child's rows, and list the frequent ones. Returns how many."""
    counts = work.counts[: parent.end_label - parent.first_label]
    bitsets.count_common(work.columns, parent, child.item, counts)
    bound, frequent = work.cursor[0].bound, 0
    for number in range(1, len(counts)):
        work.candidates[index(frequent)] = number
        frequent += counts[index(number)] >= bound
    return frequent


@routine
def project(work: Lattice, parent: Any, child: Any, frame: Any) -> bool:
    """Make the frame's columns from its parent's. Returns whether there was room."""
    items, words = frame.end_label - frame.first_label - 1, parent.words
    if not bitsets.claim(work, frame, items, words, 1):
        return False
    rows = bitsets.start(parent, child.item)
    for place in range(items):
        item = bitsets.start(parent, work.order[place])
        bitsets.intersect(work.columns, rows, item, bitsets.start(frame, place + 1), words)
    return True


@routine
def look_ahead(work: Lattice, frame: Any) -> None:
    """Where the first children are frequent all together, only that union can be maximal."""
    columns, counts = work.columns, work.counts[: frame.end_label - frame.first_label]
    min_count, children = work.cursor[0].min_count, frame.end_child - frame.first_child
    rows, words = bitsets.start(frame, 0), frame.words  # This column is free to work in.
    for at in range(rows, rows + words):
        columns[index(at)] = -1
    run = support = extensions = 0
    for number in range(1, children + 1):
        following = bitsets.start(frame, number)
        count = bitsets.count_both(columns, rows, following, words)
        if count < min_count:
            break
        bitsets.intersect(columns, rows, following, rows, words)
        run, support = number, count
    bitsets.count_common(columns, frame, 0, counts)
    for number in range(len(counts)):
        extensions += (number > run) & (counts[index(number)] >= min_count)
        counts[index(number)] = 0
    if run == children:
        absorb_children(work, frame, support, extensions)
    else:
        skip_children(frame, run - (extensions == 0))
