"""The FP-tree, in arrays: the form for a database with too many items for a mask.

Rows with the same commonest items share the nodes for those, and each item's nodes are chained.
Where rows are too sparse to share much, the lookups are skipped and each row gets its own nodes.
"""

from typing import Any

from mpilb.kernels.jit import routine
from mpilb.kernels.machine import bit_length, index, scatter, signed
from mpilb.kernels.workspace import LOOKUP_BITS, Workspace

_LEAST_SUPPORT_TO_SHARE = 4


@routine
def build(
    work: Workspace, frame: Any, size: int, rows: int, occurrences: int, weighted: bool
) -> bool:
    """Turn the projection into the frame's tree. Returns whether there was room."""
    children, nodes = work.children[frame.first_child : frame.end_child], work.nodes
    for place in range(len(children)):
        children[place].link = 0
    if frame.end_node + min(size, occurrences) > len(nodes):
        return False
    share = occurrences >= _LEAST_SUPPORT_TO_SHARE * len(children)
    bits = min(bit_length(occurrences) + 1, LOOKUP_BITS)
    first = end = frame.end_node
    parent, weight = 0, 1
    for at in range(size - 1, -1, -1):
        item = work.projection[index(at)]
        if item == 0:
            rows -= 1
            parent, weight = 0, signed(work.weights[rows]) if weighted else 1
        elif work.number_of[item]:
            slot = index(scatter(parent << 32 | signed(item), bits))
            node = signed(work.lookup[slot]) if share else 0
            if first <= node < end and nodes[node].parent == parent and nodes[node].item == item:
                nodes[node].weight += weight
            else:
                child = children[work.number_of[item] - 1]
                node, end = end, end + 1
                new = nodes[node]
                new.item, new.weight, new.parent, new.same_item = item, weight, parent, child.link
                child.link = work.lookup[slot] = node
            parent = node
    frame.end_node = end
    return True


@routine
def project(work: Workspace, child: Any) -> tuple[int, int]:
    """Write the paths above a child's nodes to the projection. Returns its size and rows."""
    nodes = work.nodes
    size = rows = 0
    node = child.link
    while node:
        above = nodes[node].parent
        if above:
            while above:
                work.projection[index(size)] = nodes[above].item
                size, above = size + 1, nodes[above].parent
            work.projection[index(size)], work.weights[index(rows)] = 0, nodes[node].weight
            size, rows = size + 1, rows + 1
        node = nodes[node].same_item
    return size, rows
