"""Walk a stack of frames in the order in which Python sorts their paths as tuples."""

from typing import Any

from mpilb.kernels.jit import UInt32s, routine
from mpilb.kernels.workspace import MAX_DEPTH

DONE, PAUSED, OUT_OF_ROOM = range(3)

NO_ROOM = -1
"""In place of the cost of a node that does not fit."""


@routine
def precedes(left: UInt32s, right: UInt32s) -> bool:
    for at in range(min(len(left), len(right))):
        if left[at] != right[at]:
            return bool(left[at] < right[at])
    return len(left) < len(right)


@routine
def should_pause(work: Any, batch_items: int, effort: int) -> bool:
    cursor = work.cursor[0]
    has_batch = work.found_offsets[cursor.found] >= batch_items
    return bool(effort <= 0 or cursor.depth == MAX_DEPTH or has_batch)


@routine
def find_next(work: Any, start: UInt32s, stop: UInt32s) -> bool:
    """Move to the next node that is in the span, or leads to its start, if there is one.

    It is the next child of the frame at the cursor's depth, and `work.path` leads to it.
    """
    cursor = work.cursor[0]
    while True:
        depth = cursor.depth
        parent = work.frames[depth]
        if parent.next_child == parent.end_child:
            if depth == cursor.root:
                return False
            cursor.depth -= 1
            continue
        work.path[depth] = work.children[parent.next_child].item
        path = work.path[: depth + 1]
        if not precedes(path, stop):
            return False
        if not precedes(path, start[: depth + 1]):
            return True
        parent.next_child += 1
