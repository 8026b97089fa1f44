"""The depth-first search for closed, maximal and top-K itemsets, which can stop at any node.

A node is named by its path: a rank, and then the place of each node among its siblings. Places
follow from the supports alone, so a span of paths names the same itemsets on every worker.

A set belongs to its rarest item. For top-K, each item searches all the sets that hold it, with a
bound that rises to the count of the K-th best.
"""

from typing import Any

from mpilb.kernels import bitsets, closed_columns, closed_masks, closed_rows, flat, paths
from mpilb.kernels.jit import In, UInt32s, kernel, routine
from mpilb.kernels.lattice import MAX_MASK_ITEMS, Lattice, forget_numbers, number_items
from mpilb.kernels.machine import LANES, copy_lanes, index, signed
from mpilb.kernels.paths import NO_ROOM, OUT_OF_ROOM, PAUSED
from mpilb.kernels.workspace import COLUMNS, MASKS

_EFFORT_PER_NODE = 64


@routine
def _begin(work: Lattice, depth: int, support: int) -> None:
    """Give the next node a frame without children. No members means that it is not closed."""
    cursor, parent, frame = work.cursor[0], work.frames[depth], work.frames[depth + 1]
    frame.first_child = frame.next_child = frame.end_child = parent.end_child
    frame.first_mask = frame.end_mask = parent.end_mask
    frame.end_row, frame.end_occurrence = parent.end_row, parent.end_occurrence
    frame.first_word = frame.end_word = parent.end_word
    frame.first_label, frame.end_label = parent.first_label, parent.end_label
    frame.form, frame.members, frame.support = MASKS, parent.members, support
    if cursor.owner != work.path[0]:
        cursor.owner, cursor.best, cursor.bound = work.path[0], 0, cursor.min_count


@routine
def _last_candidate(work: Lattice, depth: int) -> int:
    return len(work.counts) if depth == 0 and work.cursor[0].top_k else signed(work.path[depth])


@routine
def _prune(work: Lattice, frame: Any, closed: bool) -> bool:
    """Pass over the children whose sets are all too short or too long. Returns if any is left."""
    cursor = work.cursor[0]
    frame.members *= closed
    too_short = max(cursor.min_length - frame.members - 1, 0)
    fertile = closed and frame.members < cursor.max_length
    frame.next_child = (
        min(frame.first_child + too_short, frame.end_child) if fertile else frame.end_child
    )
    return bool(frame.next_child < frame.end_child)


@routine
def _raise_bound_early(work: Lattice, frame: Any) -> None:
    """Children of K different supports are K different closed sets, before any is visited."""
    cursor = work.cursor[0]
    if cursor.min_length > frame.members + 1 or cursor.max_length < len(work.counts):
        return
    supports, support = int(cursor.min_length <= frame.members), 0
    for child in work.children[frame.first_child : frame.end_child]:
        supports += child.support != support
        support = child.support
        if supports >= cursor.top_k:
            cursor.bound = max(cursor.bound, support)
            return


@routine
def _adopt_counted(work: Lattice, depth: int, frequent: int, support: int) -> bool:
    """Make the frame from the counts of the parent's items. Returns whether it has children."""
    cursor, parent, frame = work.cursor[0], work.frames[depth], work.frames[depth + 1]
    closed = closed_rows.adopt(work, parent, frame, frequent, _last_candidate(work, depth), support)
    if depth == 0 and cursor.top_k:
        _raise_bound_early(work, frame)
        closed_rows.drop_below(work, frame, cursor.bound)
    return _prune(work, frame, closed)


@routine
def _build(work: Lattice, frame: Any, size: int, rows: int) -> bool:
    """Turn the projection into the frame's database. Returns whether there was room."""
    cursor, is_few = work.cursor[0], rows <= bitsets.WORD_ROWS
    if frame.form != MASKS and not is_few and not cursor.maximal:
        closed_masks.drop_witnesses(work, frame, size, rows)
    items = work.order[: frame.end_label - frame.first_label - 1]
    number_items(work, items, 1)
    fits, suits_columns = True, is_few
    if frame.form == MASKS:
        fits = closed_masks.add_rows(work, frame, work.projection[:size], rows)
        suits_columns = bitsets.beat_masks(rows, frame.end_mask - frame.first_mask, cursor.bound)
    levels = 1 if is_few else bitsets.LEVELS
    if suits_columns and bitsets.claim(work, frame, len(items), bitsets.words_for(rows), levels):
        bitsets.fill(work, frame, size)
    elif frame.form != MASKS:
        fits = closed_rows.build(work, frame, size)
    forget_numbers(work, items)
    return fits


@routine
def _expand_counted(work: Lattice, depth: int, child: Any) -> int:
    """From a parent with rows or with columns."""
    cursor, parent, frame = work.cursor[0], work.frames[depth], work.frames[depth + 1]
    items = signed(parent.end_label - parent.first_label)
    if parent.form == COLUMNS:
        if closed_columns.is_covered(work, parent, child):
            frame.members = 0
            return 0
        size, rows, frequent = items, 0, closed_columns.count_items(work, parent, child)
    else:
        if _last_candidate(work, depth) == child.item and closed_rows.has_twin(work, parent):
            frame.members = 0
            return 0
        size, rows = flat.project(work, child)
        frequent = flat.count_items(work, size, cursor.bound)
    fits = frame.first_child + frequent <= len(work.children)
    fits &= frame.end_label + frequent < len(work.labels)
    fertile = fits and _adopt_counted(work, depth, frequent, child.support)
    flat.clear_counts(work, size, items)
    if fertile and parent.form == COLUMNS:
        fits = closed_columns.project(work, parent, child, frame)
    elif fertile:
        fits = _build(work, frame, size, rows)
    cost = size * bitsets.cost(parent) if parent.form == COLUMNS else size
    return cost if fits else NO_ROOM


@routine
def _look_ahead(work: Lattice, parent: Any, frame: Any) -> None:
    if frame.form == MASKS:
        closed_masks.look_ahead(work, frame)
    elif frame.form == COLUMNS:
        closed_columns.look_ahead(work, frame)
    else:
        closed_rows.tally_runs(work, frame, work.rows[parent.end_row : frame.end_row])
        closed_rows.look_ahead(work, frame)


@routine
def _expand(work: Lattice, depth: int, child: Any) -> int:
    """Make the frame of the next child. Returns a measure of the work, or NO_ROOM."""
    parent, frame = work.frames[depth], work.frames[depth + 1]
    if parent.form != MASKS:
        cost = _expand_counted(work, depth, child)
    elif frame.first_child + MAX_MASK_ITEMS > len(work.children):
        return NO_ROOM
    else:
        cost = signed(parent.end_mask - parent.first_mask)
        fertile = _prune(work, frame, closed_masks.adopt(work, parent, child, frame))
        if fertile and not closed_masks.project(work, parent, child, frame):
            return NO_ROOM
    if cost != NO_ROOM and frame.next_child < frame.end_child and work.cursor[0].maximal:
        _look_ahead(work, parent, frame)
    return cost


@routine
def _note_count(work: Lattice, count: int) -> None:
    """Keep the best K counts, the least of which is the bound. A tie may still win on length."""
    cursor, heap = work.cursor[0], work.best_counts
    if cursor.best < cursor.top_k:
        at = cursor.best
        cursor.best += 1
        while at and heap[(at - 1) // 2] > count:
            heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    else:
        at = 0
        while 2 * at + 1 < cursor.best:
            below = 2 * at + 1
            below += below + 1 < cursor.best and heap[below + 1] < heap[below]
            if heap[below] >= count:
                break
            heap[at], at = heap[below], below
    heap[at] = count
    if cursor.best == cursor.top_k:
        cursor.bound = max(cursor.bound, heap[0])


@routine
def _emit(work: Lattice, frame: Any) -> None:
    cursor = work.cursor[0]
    if not cursor.min_length <= frame.members <= cursor.max_length:
        return
    if cursor.maximal and frame.live:
        return
    row = index(cursor.found)
    start = signed(work.found_offsets[row])
    for at in range(0, frame.members, LANES):
        copy_lanes(work.members, at, work.found_items, start + at)
    work.found_offsets[index(cursor.found + 1)] = start + frame.members
    work.found_counts[row] = frame.support
    cursor.found += 1
    if cursor.top_k:
        work.found_owners[row] = cursor.owner
        _note_count(work, frame.support)


@kernel
def advance(
    work: Lattice, start: In[UInt32s], stop: In[UInt32s], batch_items: int, effort: int
) -> int:
    """Visit the nodes from `start` up to `stop`, until a batch is found or the effort is spent.

    Unless the search is done, `work.path[: depth + 1]` is then the first node not yet visited.
    """
    cursor = work.cursor[0]
    while paths.find_next(work, start, stop):
        depth = cursor.depth
        if paths.should_pause(work, batch_items, effort):
            return PAUSED
        parent = work.frames[depth]
        child = work.children[parent.next_child]
        _begin(work, depth, child.support)
        if child.support < cursor.bound:  # So are those of the siblings after it.
            parent.next_child = parent.end_child
            continue
        cost = _expand(work, depth, child)
        if cost == NO_ROOM:
            return OUT_OF_ROOM
        if not paths.precedes(work.path[: depth + 1], start):
            _emit(work, work.frames[depth + 1])
        effort -= cost + _EFFORT_PER_NODE
        parent.next_child += 1
        cursor.depth += 1
    return paths.DONE


@kernel
def open_node(work: Lattice, counts: In[UInt32s], support: int) -> None:
    """Make the frame, but not the database, of a child of the root that is too large to load.

    `counts` are those of the root's items in its rows. `work.order` then lists the items kept.
    """
    cursor, depth = work.cursor[0], work.cursor[0].root
    _begin(work, depth, support)
    if support < cursor.bound:
        work.frames[depth + 1].members = 0
        return
    frequent = 0
    for item in range(1, len(counts)):
        work.counts[item], work.candidates[frequent] = counts[item], item
        frequent += counts[item] >= cursor.bound
    _adopt_counted(work, depth, frequent, support)
    for item in range(len(counts)):
        work.counts[item] = 0


@kernel
def tally_runs(work: Lattice, rows: In[UInt32s]) -> None:
    """Show the open node some of its rows. A search for maximal sets has to show it all."""
    closed_rows.tally_runs(work, work.frames[work.cursor[0].root + 1], rows)


@kernel
def close_node(work: Lattice, emit: bool) -> None:
    frame = work.frames[work.cursor[0].root + 1]
    if work.cursor[0].maximal and frame.next_child < frame.end_child:
        closed_rows.look_ahead(work, frame)
    if emit:
        _emit(work, frame)


@kernel
def add_masks(work: Lattice, rows: In[UInt32s], count: int) -> bool:
    """Merge rows into the root's masks, which can take far less room than the rows would."""
    for number in range(min(MAX_MASK_ITEMS + 1, len(work.number_of))):
        work.number_of[number] = number
    fits = closed_masks.add_rows(work, work.frames[work.cursor[0].root], rows, count)
    for number in range(min(MAX_MASK_ITEMS + 1, len(work.number_of))):
        work.number_of[number] = 0
    return fits
