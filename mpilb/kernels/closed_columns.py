"""A closed set's database when few rows are left: each item is one word, with a bit for each row.

This is the form for long baskets, whose items may never become few enough for masks.
"""

from typing import Any

from mpilb.kernels.jit import routine
from mpilb.kernels.lattice import Lattice, absorb_children, skip_children
from mpilb.kernels.machine import bit_count, index, signed

MAX_ROWS = 64


@routine
def build(work: Lattice, frame: Any, size: int) -> None:
    """Turn the projection into the frame's columns. That of number 0 takes the items left out."""
    columns = work.columns[frame.first_label : frame.end_label]
    for number in range(len(columns)):
        columns[number] = 0
    row = 1
    for item in work.projection[:size]:
        columns[work.number_of[item]] |= row
        row <<= item == 0


@routine
def is_covered(work: Lattice, parent: Any, child: Any) -> bool:
    """Whether a witness is in all the child's rows. Most children end here."""
    columns = work.columns[parent.first_label : parent.end_label]
    rows, covering = columns[child.item], 0
    for later in range(signed(child.item) + 1, len(columns)):
        covering += rows & ~columns[index(later)] == 0
    return covering > 0


@routine
def count_items(work: Lattice, parent: Any, child: Any) -> int:
    """Count the items in the child's rows, and list the frequent ones. Returns how many."""
    columns = work.columns[parent.first_label : parent.end_label]
    bound = work.cursor[0].bound
    rows, frequent = columns[child.item], 0
    for number in range(1, len(columns)):
        work.counts[index(number)] = count = bit_count(columns[index(number)] & rows)
        work.candidates[index(frequent)] = number
        frequent += count >= bound
    return frequent


@routine
def project(work: Lattice, parent: Any, child: Any, frame: Any) -> None:
    source = work.columns[parent.first_label : parent.end_label]
    columns = work.columns[frame.first_label : frame.end_label]
    rows = source[child.item]
    for place in range(len(columns) - 1):
        columns[index(place + 1)] = source[index(work.order[place])] & rows


@routine
def look_ahead(work: Lattice, frame: Any) -> None:
    """Where the first children are frequent all together, only that union can be maximal."""
    columns = work.columns[frame.first_label : frame.end_label]
    min_count = work.cursor[0].min_count
    children = frame.end_child - frame.first_child
    rows, run, extensions = -1, 0, 0
    while run < children and bit_count(rows & columns[run + 1]) >= min_count:
        rows, run = rows & columns[run + 1], run + 1
    for later in range(run + 1, len(columns)):
        extensions += bit_count(rows & columns[index(later)]) >= min_count
    if run == children:
        absorb_children(work, frame, bit_count(rows), extensions)
    else:
        skip_children(frame, run - (extensions == 0))
