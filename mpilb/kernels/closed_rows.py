"""A closed set's database as whole rows, with a list of each candidate's occurrences."""

from typing import Any

from mpilb.kernels.flat import list_occurrences
from mpilb.kernels.jit import In, Int64s, UInt32s, kernel, routine
from mpilb.kernels.lattice import Lattice, absorb_children, set_width, skip_children
from mpilb.kernels.machine import LANES, index, low_bits, signed
from mpilb.kernels.sorting import heap_sort


@routine
def has_twin(work: Lattice, parent: Any) -> bool:
    """Whether the next child's rows are those of the sibling after it, so that it is not closed.

    Without this test, a few very long baskets would take the square of their length.
    """
    if parent.next_child + 1 == parent.end_child:
        return False
    child, sibling = work.children[parent.next_child], work.children[parent.next_child + 1]
    if child.support != sibling.support:
        return False
    for at in range(child.support):
        if work.occurrences[child.link + at] != work.occurrences[sibling.link + at]:
            return False
    return True


@routine
def adopt(work: Lattice, parent: Any, frame: Any, frequent: int, last: int, support: int) -> bool:
    """Sort the parent's items that are frequent here into members, children and witnesses.

    Only those up to `last` may extend the set. Returns whether it is closed.
    """
    counts, order, items = work.counts, work.order, work.candidates[:frequent]
    labels = work.labels[parent.first_label :]
    children = witnesses = 0
    for item in items:
        if counts[item] == support:
            if item > last:
                return False
            work.members[frame.members] = labels[item]
            frame.members += 1
        elif item <= last:
            order[children] = -signed(counts[item]) << 31 | signed(item)
            children += 1
        else:
            witnesses += 1
            order[frequent - witnesses] = item
    for place in range(witnesses):
        order[children + place] = order[frequent - witnesses + place]
    heap_sort(order[:children])
    frame.first_label = parent.end_label
    for place in range(children + witnesses):
        order[place] &= low_bits(31)
        work.labels[frame.first_label + place + 1] = labels[order[place]]
    for place in range(children):
        child = work.children[frame.first_child + place]
        child.item, child.support, child.link = place + 1, counts[order[place]], place + 1
    frame.end_child = frame.first_child + children
    set_width(frame, children + witnesses)
    return True


@routine
def drop_below(work: Lattice, frame: Any, bound: int) -> None:
    """Forget the last children of a frame that has no witnesses and no database yet."""
    while (
        frame.end_child > frame.first_child and work.children[frame.end_child - 1].support < bound
    ):
        frame.end_child -= 1
    set_width(frame, frame.end_child - frame.first_child)


@routine
def build(work: Lattice, frame: Any, size: int) -> bool:
    """Turn the projection into the frame's rows. Returns whether there was room."""
    children, rows = work.children[frame.first_child : frame.end_child], work.rows
    end = frame.end_occurrence
    for place in range(len(children)):
        end += children[place].support
        children[place].link = end
    if end > len(work.occurrences) or frame.end_row + size + LANES > len(rows):
        return False
    frame.end_occurrence = end
    start = end = frame.end_row
    for item in work.projection[:size]:
        rows[index(end)] = number = work.number_of[item]
        end += (number != 0) | (item == 0)
        if 0 < number <= len(children):
            child = children[number - 1]
            child.link -= 1
            work.occurrences[child.link] = start
        start = end if item == 0 else start
    frame.end_row = end
    return True


@routine
def tally_runs(work: Lattice, frame: Any, rows: UInt32s) -> None:
    """Note how many of the first children each row holds, and count the rows that hold all."""
    children, row_of = frame.end_child - frame.first_child, work.order
    for number in range(children + 1):
        row_of[number] = -1
    start = 0
    for at in range(len(rows)):
        if rows[at] == 0:
            run = 0
            while run < children and row_of[run + 1] == start:
                run += 1
            work.runs[run] += 1
            if run == children:
                for number in rows[start:at]:
                    work.counts[number] += 1
            start = at + 1
        elif rows[at] <= children:
            row_of[rows[at]] = start


@routine
def look_ahead(work: Lattice, frame: Any) -> None:
    """Where the first children are frequent all together, only that union can be maximal."""
    children, min_count = frame.end_child - frame.first_child, work.cursor[0].min_count
    support, longest, rows, extensions = work.runs[children], 0, 0, 0
    for run in range(children, -1, -1):
        rows, work.runs[run] = rows + work.runs[run], 0
        longest = max(longest, run * (rows >= min_count))
    for number in range(frame.end_label - frame.first_label):
        extensions += number > children and work.counts[number] >= min_count
        work.counts[number] = 0
    if longest == children:
        absorb_children(work, frame, support, extensions)
    else:
        skip_children(frame, longest - 1)


@kernel
def index_rows(work: Lattice, size: int, low: int, high: int) -> None:
    """Make `work.rows[:size]` the root, with the items from `low` up to `high` as its children."""
    root = work.frames[work.cursor[0].root]
    root.end_row, root.end_occurrence = size, list_occurrences(work, size, low, high, True)


@kernel
def measure_rows(rows: In[UInt32s], counts: Int64s, volumes: Int64s) -> None:
    """Add up each item's rows, and their lengths."""
    start = 0
    for end in range(len(rows)):
        if rows[end] == 0:
            for item in rows[start : end + 1]:
                counts[item] += 1
                volumes[item] += end + 1 - start
            start = end + 1


@kernel
def select_rows(
    rows: In[UInt32s], low: int, high: int, number_of: In[UInt32s], selected: UInt32s
) -> int:
    """Copy the rows that hold an item from `low` up to `high`, with new numbers, of which zero
    drops an item. Returns their size."""
    size = start = 0
    wanted = False
    for item in rows:
        wanted |= low <= item < high
        selected[index(size)] = number_of[item]
        size += number_of[item] != 0
        if item == 0:
            start = size = size + 1 if wanted else start
            wanted = False
    return size
