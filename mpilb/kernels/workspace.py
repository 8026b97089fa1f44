"""The memory of one search for frequent itemsets, allocated once.

The search walks a tree whose nodes are itemsets. A node's children each add one commoner item, and
its database is the baskets that hold it, cut down to those items. The nodes on the current path
are a stack of frames, and their children and databases lie on stacks of their own.
"""

from typing import Annotated, NamedTuple

import numpy as np

from mpilb.kernels.jit import Array, Elements, Int32s, Int64s, Ranks, UInt32s
from mpilb.kernels.machine import LANES

MAX_DEPTH = 128
"""The longest path. Unless it is given a least length, no search lives to get that far."""

MAX_PERFECT = 10
"""The most perfect extensions taken out along one path, so that one node's output is small."""

MAX_MASK_ITEMS = 62
LOOKUP_BITS = 18

FLAT, TREE, MASKS, COLUMNS = range(4)


def record(**fields: type) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# What a frame and the cursor have in every search. `words` is the length of a column.
FRAME_FIELDS = dict.fromkeys(["form", "first_child", "next_child", "end_child"], np.int64)
FRAME_FIELDS |= dict.fromkeys(
    ["first_mask", "end_mask", "first_word", "end_word", "words"], np.int64
)
CURSOR_FIELDS = dict.fromkeys(["min_count", "min_length", "max_length"], np.int64)
CURSOR_FIELDS |= dict.fromkeys(["root", "depth", "found"], np.int64)

FRAME = record(**FRAME_FIELDS, end_node=np.int64, perfect=np.int64)
# A child's item is its step in a path. By the form of its parent's database, its link is the start
# of its occurrences, the head of its chain of tree nodes, its bit, or the number of its column.
CHILD = record(item=np.uint32, support=np.uint32, link=np.uint32)
NODE = record(item=np.uint32, weight=np.uint32, parent=np.uint32, same_item=np.uint32)
MASK = record(bits=np.int64, weight=np.int64)
CURSOR = record(**CURSOR_FIELDS)

Frames = Annotated[Array, Elements(FRAME)]
Children = Annotated[Array, Elements(CHILD)]
Nodes = Annotated[Array, Elements(NODE)]
Masks = Annotated[Array, Elements(MASK)]
Cursors = Annotated[Array, Elements(CURSOR)]


class Workspace(NamedTuple):
    cursor: Cursors  # one record
    path: UInt32s  # the items that lead to the current node
    perfect: UInt32s  # items that are in all its baskets, and so need no search
    frames: Frames
    children: Children
    nodes: Nodes  # node 0 is the root of every tree
    masks: Masks
    columns: Int64s

    rows: Ranks  # the root's database
    occurrences: UInt32s  # for each of its children, where that item's prefixes start

    projection: Ranks  # rows in transit, from a parent's database to a child's
    weights: UInt32s
    counts: UInt32s  # by rank; this and the next are all zeros between uses
    number_of: UInt32s  # a child's place among its siblings, from 1
    candidates: UInt32s
    bit_counts: UInt32s  # by bit, or by column
    lookup: UInt32s  # a cache of where equal masks or nodes are; a stale entry only costs a merge

    label_of: UInt32s  # by rank, what to write for an item
    found_offsets: Int32s
    found_items: UInt32s
    found_counts: Int64s


def allocate(
    size_bytes: int, label_of: Array, rank_type: np.dtype[np.generic], batch_items: int
) -> Workspace:
    """Pages become resident only when the search gets to them."""
    # Half of the space goes to the rows, their occurrences, one projection and its weights.
    ranks, capacity = len(label_of), size_bytes // 2 // (2 * rank_type.itemsize + 4 + 2)
    stack_bytes = size_bytes // 16
    one_node = (MAX_DEPTH + MAX_PERFECT) << MAX_PERFECT
    return Workspace(
        cursor=np.zeros(1, CURSOR),
        path=np.zeros(MAX_DEPTH + 1, np.uint32),
        perfect=np.zeros(MAX_PERFECT, np.uint32),
        frames=np.zeros(MAX_DEPTH + 2, FRAME),
        children=np.empty(ranks + stack_bytes // CHILD.itemsize, CHILD),
        nodes=np.empty(4 * stack_bytes // NODE.itemsize + 1, NODE),
        masks=np.empty(2 * stack_bytes // MASK.itemsize + 1, MASK),
        columns=np.empty(stack_bytes // 8, np.int64),
        rows=np.empty(capacity + LANES, rank_type),
        occurrences=np.empty(capacity, np.uint32),
        projection=np.empty(capacity + LANES, rank_type),
        weights=np.empty(capacity // 2 + 1, np.uint32),
        counts=np.zeros(ranks, np.uint32),
        number_of=np.zeros(ranks, np.uint32),
        candidates=np.empty(ranks, np.uint32),
        bit_counts=np.zeros(max(ranks, 64), np.uint32),
        lookup=np.zeros(1 << LOOKUP_BITS, np.uint32),
        label_of=label_of,
        found_offsets=np.zeros(batch_items + (2 << MAX_PERFECT), np.int32),
        found_items=np.empty(batch_items + one_node + LANES, np.uint32),
        found_counts=np.empty(batch_items + (2 << MAX_PERFECT), np.int64),
    )
