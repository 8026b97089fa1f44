"""The memory of one search for closed itemsets, of which maximal and top-K sets are some.

A node is a closed set. Its database holds the items that are still frequent in its baskets: the
*candidates*, each of which makes a child, and the *witnesses*, which may no longer extend the set
but can show that it is not closed or not maximal. Children are ordered by their own support. A
child's candidates are the siblings before it, and those after it become witnesses.

Each node numbers its items afresh, from 1: the candidates in order, and then the witnesses.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from mpilb.kernels.jit import Array, Elements, Int32s, Int64s, UInt32s, routine
from mpilb.kernels.machine import LANES, low_bits
from mpilb.kernels.workspace import (
    CHILD,
    CURSOR_FIELDS,
    FLAT,
    FRAME_FIELDS,
    LOOKUP_BITS,
    MASK,
    MASKS,
    MAX_DEPTH,
    Children,
    Masks,
    record,
)

MAX_MASK_ITEMS = 63
"""Bit 0 stands for every item that was left out."""

FRAME = record(
    **FRAME_FIELDS,
    end_row=np.int64,
    end_occurrence=np.int64,
    first_label=np.int64,
    end_label=np.int64,
    members=np.int64,
    support=np.int64,
    live=np.int64,  # the bits of the candidates and witnesses
)
CURSOR = record(
    **CURSOR_FIELDS,
    maximal=np.int64,
    top_k=np.int64,  # or 0
    bound=np.int64,  # the least count that is still wanted
    owner=np.int64,  # the rank whose best sets are being sought
    best=np.int64,  # how many counts its heap holds
)

Frames = Annotated[Array, Elements(FRAME)]
Cursors = Annotated[Array, Elements(CURSOR)]


class Lattice(NamedTuple):
    cursor: Cursors  # one record
    path: UInt32s
    members: UInt32s  # the labels of the current node's items

    # Stacks, on which each frame has a stretch.
    frames: Frames
    children: Children
    labels: UInt32s  # by the number of an item
    columns: Int64s
    rows: UInt32s  # of numbers, each row ending in a zero
    occurrences: UInt32s  # where the rows that hold a child start
    masks: Masks

    projection: UInt32s  # rows in transit, from a parent's database to a child's
    counts: UInt32s  # by the parent's numbers; this and the next are all zeros between uses
    number_of: UInt32s
    candidates: UInt32s
    order: Int64s
    runs: UInt32s  # by length, the rows that hold just so many of the first children
    bit_counts: UInt32s
    lookup: UInt32s
    best_counts: Int64s  # a heap, with the least on top

    found_offsets: Int32s
    found_items: UInt32s
    found_counts: Int64s
    found_owners: UInt32s


@routine
def number_items(work: Lattice, items: Int64s, first: int) -> None:
    """Note the numbers that some of the parent's items have in the frame."""
    for place in range(len(items)):
        work.number_of[items[place]] = first + place


@routine
def forget_numbers(work: Lattice, items: Int64s) -> None:
    for item in items:
        work.number_of[item] = 0


@routine
def set_width(frame: Any, items: int) -> None:
    frame.end_label = frame.first_label + items + 1
    frame.form = MASKS if items <= MAX_MASK_ITEMS else FLAT
    frame.live = low_bits(min(items, MAX_MASK_ITEMS)) << 1


@routine
def absorb_children(work: Lattice, frame: Any, support: int, extensions: int) -> None:
    """All the children are frequent together, so their union is the one set that may be maximal."""
    for child in work.children[frame.first_child : frame.end_child]:
        number = child.item if frame.form == FLAT else child.link
        work.members[frame.members] = work.labels[frame.first_label + number]
        frame.members += 1
    frame.next_child, frame.support, frame.live = frame.end_child, support, extensions


@routine
def skip_children(frame: Any, count: int) -> None:
    frame.next_child = max(frame.next_child, frame.first_child + count)


def allocate(size_bytes: int, ranks: int, batch_items: int, top_k: int) -> Lattice:
    """Pages become resident only when the search gets to them."""
    # The root's rows may take half of their stack, and a projection is no larger than they are.
    capacity, stack_bytes = size_bytes // 32, size_bytes // 16
    items = 2 * ranks + stack_bytes // 8
    return Lattice(
        cursor=np.zeros(1, CURSOR),
        path=np.zeros(MAX_DEPTH + 1, np.uint32),
        members=np.empty(ranks + LANES, np.uint32),
        frames=np.zeros(MAX_DEPTH + 2, FRAME),
        children=np.empty(2 * ranks + stack_bytes // CHILD.itemsize, CHILD),
        labels=np.empty(items, np.uint32),
        columns=np.empty(items, np.int64),
        rows=np.empty(2 * capacity + LANES, np.uint32),
        occurrences=np.empty(2 * capacity, np.uint32),
        masks=np.empty(3 * stack_bytes // MASK.itemsize + 1, MASK),
        projection=np.empty(capacity + LANES, np.uint32),
        counts=np.zeros(ranks, np.uint32),
        number_of=np.zeros(ranks, np.uint32),
        candidates=np.empty(ranks, np.uint32),
        order=np.empty(ranks + 1, np.int64),
        runs=np.zeros(ranks, np.uint32),
        bit_counts=np.zeros(MAX_MASK_ITEMS + 1, np.uint32),
        lookup=np.zeros(1 << LOOKUP_BITS, np.uint32),
        best_counts=np.empty(top_k, np.int64),
        found_offsets=np.zeros(batch_items + 2, np.int32),
        found_items=np.empty(batch_items + ranks + LANES, np.uint32),
        found_counts=np.empty(batch_items + 1, np.int64),
        found_owners=np.empty(batch_items + 1, np.uint32),
    )
