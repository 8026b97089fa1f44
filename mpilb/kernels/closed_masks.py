"""A closed set's database when few items are left: each distinct row is one word, with a weight.

Closedness asks only whether a witness is in all of some rows, so rows with the same candidates
merge, and keep the witnesses that they share. Maximality needs the witnesses' counts, so there
only equal rows merge.
"""

from typing import Any

from mpilb.kernels.jit import routine
from mpilb.kernels.lattice import (
    MAX_MASK_ITEMS,
    Lattice,
    absorb_children,
    forget_numbers,
    number_items,
    set_width,
    skip_children,
)
from mpilb.kernels.machine import LANES, count_bits, index, lanes_below, lowest_bit
from mpilb.kernels.masks import combine, set_bits

_MOST_PASSES = 4


@routine
def _bits_counted(work: Lattice, least: int) -> int:
    counts = work.bit_counts
    return ~(lanes_below(counts, 0, least) | lanes_below(counts, LANES, least) << LANES)


@routine
def _bits_of(work: Lattice, first_child: int, end_child: int) -> int:
    bits = 0
    for child in work.children[first_child:end_child]:
        bits |= 1 << child.link
    return bits


@routine
def adopt(work: Lattice, parent: Any, child: Any, frame: Any) -> bool:
    """Count the child's items, and sort them into members, children and witnesses.

    Returns whether it is closed.
    """
    count_bits(work.masks[parent.first_mask : parent.end_mask], 1 << child.link, work.bit_counts)
    in_all = _bits_counted(work, child.support) & parent.live
    if in_all & ~_bits_of(work, parent.first_child, parent.next_child + 1):
        return False
    frame.live = _bits_counted(work, work.cursor[0].bound) & parent.live & ~in_all
    while in_all:
        label = work.labels[index(frame.first_label + lowest_bit(in_all))]
        work.members[index(frame.members)] = label
        frame.members += 1
        in_all &= in_all - 1
    children, first = work.children, frame.first_child
    end = first
    for sibling in children[parent.first_child : parent.next_child]:
        if frame.live >> sibling.link & 1:
            support, at = work.bit_counts[sibling.link], end
            while at > first and children[index(at - 1)].support < support:
                before, moved = children[index(at - 1)], children[index(at)]
                moved.support, moved.link = before.support, before.link
                at -= 1
            children[index(at)].support, children[index(at)].link = support, sibling.link
            children[index(end)].item = end - first + 1
            end += 1
    frame.end_child = end
    return True


@routine
def _merge(work: Lattice, frame: Any, source: Any, required: int, end: int) -> None:
    """Add the rows of `source` that hold `required` and a candidate, at `end`."""
    masks, live = work.masks, frame.live
    candidates = _bits_of(work, frame.first_child, frame.end_child)
    for row in source:
        bits, weight = row.bits, row.weight
        masks[index(end)].bits, masks[index(end)].weight = bits & live, weight
        end += (bits & required == required) & (bits & candidates != 0)
    key = live if work.cursor[0].maximal else candidates
    frame.end_mask = combine(work, frame.first_mask, end, key)


@routine
def project(work: Lattice, parent: Any, child: Any, frame: Any) -> bool:
    """Make the frame's masks from its parent's. Returns whether there was room."""
    source = work.masks[parent.first_mask : parent.end_mask]
    if frame.first_mask + len(source) >= len(work.masks):
        return False
    _merge(work, frame, source, 1 << child.link, frame.first_mask)
    return True


@routine
def add_rows(work: Lattice, frame: Any, rows: Any, count: int) -> bool:
    """Add rows of the parent's numbers to the frame's masks. Returns whether there was room."""
    masks, first, end = work.masks, frame.end_mask, frame.end_mask + count
    if end >= len(masks):
        return False
    set_bits(masks[first:], rows, work.number_of)
    for row in range(first, end):
        masks[index(row)].weight = 1
    _merge(work, frame, masks[first:end], 0, first)
    return True


@routine
def drop_witnesses(work: Lattice, frame: Any, size: int, rows: int) -> None:
    """Where a few witnesses too many keep a frame from masks, drop those that will show nothing.

    Merged rows keep only the witnesses that they share. On dense data, few are then frequent. They
    are tried as many at a time as fit beside the children, and moved up in `work.order` if so.
    """
    children, items = frame.end_child - frame.first_child, frame.end_label - frame.first_label - 1
    order, labels = work.order, work.labels[frame.first_label + 1 :]
    step, kept = MAX_MASK_ITEMS - children, children
    if items - children > _MOST_PASSES * step or frame.first_mask + rows >= len(work.masks):
        return
    number_items(work, order[:children], 1)
    for first in range(children, items, step):
        tried = order[first : min(first + step, items)]
        number_items(work, tried, children + 1)
        add_rows(work, frame, work.projection[:size], rows)
        forget_numbers(work, tried)
        count_bits(work.masks[frame.first_mask : frame.end_mask], 0, work.bit_counts)
        frame.end_mask = frame.first_mask
        for place in range(len(tried)):
            order[kept], labels[kept] = tried[place], labels[first + place]
            kept += work.bit_counts[children + 1 + place] >= work.cursor[0].bound
    forget_numbers(work, order[:children])
    set_width(frame, kept)


@routine
def look_ahead(work: Lattice, frame: Any) -> None:
    """Where the first children are frequent all together, only that union can be maximal."""
    rows, min_count = work.masks[frame.first_mask : frame.end_mask], work.cursor[0].min_count
    run = extensions = 0
    for at in range(frame.first_child, frame.end_child):
        bit = 1 << work.children[at].link
        if run and not extensions & bit:
            skip_children(frame, at - frame.first_child - (extensions == 0))
            return
        run |= bit
        count_bits(rows, run, work.bit_counts)
        extensions = _bits_counted(work, min_count) & frame.live & ~run
    absorb_children(work, frame, work.bit_counts[lowest_bit(run)], extensions)
