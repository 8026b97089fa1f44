"""The depth-first search for frequent itemsets, which can stop and go on at any node.

A node is named by its path of ranks, and nodes are visited in the order in which Python sorts
those paths as tuples. Neither depends on the form of any database, so a span of paths names the
same itemsets on every worker.
"""

from typing import Any

from mpilb.kernels import bitsets, flat, fptree, masks, paths
from mpilb.kernels.jit import In, UInt32s, kernel, routine
from mpilb.kernels.machine import index, signed
from mpilb.kernels.paths import NO_ROOM, OUT_OF_ROOM, PAUSED
from mpilb.kernels.sorting import heap_sort
from mpilb.kernels.workspace import (
    COLUMNS,
    FLAT,
    MASKS,
    MAX_MASK_ITEMS,
    MAX_PERFECT,
    TREE,
    Workspace,
)

_EFFORT_PER_NODE = 16


@routine
def _expand(work: Workspace, depth: int) -> int:
    """Make the frame of the next child. Returns a measure of the work, or NO_ROOM."""
    parent, frame = work.frames[depth], work.frames[depth + 1]
    child = work.children[parent.next_child]
    frame.first_child = frame.next_child = frame.end_child = parent.end_child
    frame.first_mask = frame.end_mask = parent.end_mask
    frame.first_word = frame.end_word = parent.end_word
    frame.end_node, frame.perfect, frame.form = parent.end_node, parent.perfect, MASKS
    levels_left = work.cursor[0].max_length - (depth + 1)
    if levels_left == 0 or (parent.form != FLAT and parent.next_child == parent.first_child):
        return 0
    if parent.form == MASKS:
        return _expand_masks(work, parent, child, frame, levels_left)
    if parent.form == COLUMNS:
        return _expand_columns(work, parent, child, frame, levels_left)
    return _expand_rows(work, parent, child, frame, levels_left)


@routine
def _expand_columns(work: Workspace, parent: Any, child: Any, frame: Any, levels_left: int) -> int:
    siblings, words = work.children[parent.first_child : parent.next_child], signed(parent.words)
    if frame.first_child + len(siblings) > len(work.children):
        return NO_ROOM
    if not bitsets.claim(work, frame, len(siblings), words, 1):
        return NO_ROOM
    bitsets.count_common(work.columns, parent, child.link, work.bit_counts[: child.link])
    rows, kept = bitsets.start(parent, child.link), 0
    for sibling in siblings:
        if _adopt(work, frame, child, sibling.item, work.bit_counts[sibling.link], kept + 1):
            kept += 1
            if levels_left > 1:
                item = bitsets.start(parent, sibling.link)
                bitsets.intersect(work.columns, rows, item, bitsets.start(frame, kept), words)
    frame.end_word = bitsets.start(frame, kept + 1)
    return len(siblings) * bitsets.cost(parent)


@routine
def _expand_masks(work: Workspace, parent: Any, child: Any, frame: Any, levels_left: int) -> int:
    if frame.first_child + MAX_MASK_ITEMS > len(work.children):
        return NO_ROOM
    if not masks.project(work, parent, child, frame):
        return NO_ROOM
    keep = 0
    for sibling in work.children[parent.first_child : parent.next_child]:
        if _adopt(work, frame, child, sibling.item, work.bit_counts[sibling.link], sibling.link):
            keep |= 1 << sibling.link
    if levels_left > 1 and keep & (keep - 1):
        masks.merge(work, frame, keep)
    return signed(parent.end_mask - parent.first_mask)


@routine
def _expand_rows(work: Workspace, parent: Any, child: Any, frame: Any, levels_left: int) -> int:
    weighted = parent.form == TREE
    size, rows = fptree.project(work, child) if weighted else flat.project(work, child)
    least = work.cursor[0].min_count
    count = _count_weighted(work, size, least) if weighted else flat.count_items(work, size, least)
    candidates = work.candidates[:count]
    heap_sort(candidates)
    fits = frame.first_child + len(candidates) <= len(work.children)
    if fits:
        for item in candidates:
            _adopt(work, frame, child, item, work.counts[item], 0)
    flat.clear_counts(work, size, child.item)
    if fits and levels_left > 1 and frame.end_child - frame.first_child > 1:
        fits = _build(work, frame, size, rows, weighted)
    return size if fits else NO_ROOM


@routine
def _build(work: Workspace, frame: Any, size: int, rows: int, weighted: bool) -> bool:
    """Give the projection the form that suits it. Returns whether there was room."""
    children, min_count = (
        work.children[frame.first_child : frame.end_child],
        work.cursor[0].min_count,
    )
    occurrences, fits = 0, True
    for place in range(len(children)):
        children[place].link = work.number_of[children[place].item] = place + 1
        occurrences += children[place].support
    if len(children) <= MAX_MASK_ITEMS:
        fits = masks.build(work, frame, size, rows, weighted)
        suits_columns = bitsets.beat_masks(rows, frame.end_mask - frame.first_mask, min_count)
    else:
        suits_columns = bitsets.beat_lists(rows, len(children), occurrences, min_count)
    words, may_claim = bitsets.words_for(rows), suits_columns and not weighted
    if may_claim and bitsets.claim(work, frame, len(children), words, bitsets.LEVELS):
        bitsets.fill(work, frame, size)
    elif len(children) > MAX_MASK_ITEMS:
        frame.form = TREE
        fits = fptree.build(work, frame, size, rows, occurrences, weighted)
    for child in children:
        work.number_of[child.item] = 0
    return fits


@routine
def _count_weighted(work: Workspace, size: int, min_count: int) -> int:
    """Apart from `flat.count_items`, whose time on sparse data a weight would triple."""
    counts = work.counts
    counts[0] = min_count
    frequent = row = 0
    for item in work.projection[:size]:
        before = counts[item]
        counts[item] = before + work.weights[index(row)]
        row += item == 0
        if before < min_count <= counts[item]:
            work.candidates[frequent] = item
            frequent += 1
    return frequent


@routine
def _adopt(work: Workspace, frame: Any, node: Any, item: int, support: int, link: int) -> bool:
    """Make an item that is frequent a perfect extension, or a child. Returns the latter."""
    if support < work.cursor[0].min_count:
        return False
    if support == node.support and frame.perfect < MAX_PERFECT:
        work.perfect[frame.perfect] = item
        frame.perfect += 1
        return False
    child = work.children[frame.end_child]
    child.item, child.support, child.link = item, support, link
    frame.end_child += 1
    return True


@routine
def _drop_short(work: Workspace, first: int, stop: int) -> int:
    """Of some itemsets that were found, keep those that are long enough. Returns their end."""
    offsets, items = work.found_offsets, work.found_items
    end, start = first, offsets[first]
    for row in range(first, stop):
        size = offsets[row + 1] - start
        if size >= work.cursor[0].min_length:
            for place in range(size):
                items[offsets[end] + place] = items[start + place]
            offsets[end + 1] = offsets[end] + size
            end += 1
        start += size
    return end


@routine
def _emit(work: Workspace, length: int, perfect: int, support: int) -> None:
    """Add the path together with each subset of its perfect extensions."""
    cursor, offsets, items = work.cursor[0], work.found_offsets, work.found_items
    if length + perfect < cursor.min_length:
        return
    first = cursor.found
    for at in range(length):
        items[offsets[first] + at] = work.label_of[work.path[at]]
    offsets[first + 1] = offsets[first] + length
    end = first + 1
    for extension in work.perfect[:perfect]:
        for row in range(first, end):
            start, size = offsets[index(row)], offsets[index(row + 1)] - offsets[index(row)]
            if size < cursor.max_length:
                at = offsets[index(end)]
                for place in range(size):
                    items[index(at + place)] = items[index(start + place)]
                items[index(at + size)] = work.label_of[extension]
                end += 1
                offsets[index(end)] = at + size + 1
    if length < cursor.min_length:
        end = _drop_short(work, first, end)
    for row in range(first, end):
        work.found_counts[index(row)] = support
    cursor.found = end


@kernel
def advance(
    work: Workspace, start: In[UInt32s], stop: In[UInt32s], batch_items: int, effort: int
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
        commoner = child.item - 1 if parent.form == FLAT else parent.next_child - parent.first_child
        if depth + 1 + parent.perfect + commoner < cursor.min_length:
            parent.next_child += 1
            continue
        cost = _expand(work, depth)
        if cost == NO_ROOM:
            return OUT_OF_ROOM
        if not paths.precedes(work.path[: depth + 1], start):
            _emit(work, depth + 1, work.frames[depth + 1].perfect, child.support)
        effort -= cost + _EFFORT_PER_NODE
        parent.next_child += 1
        cursor.depth += 1
    return paths.DONE


@kernel
def emit_node(work: Workspace, length: int, perfect: int, support: int) -> None:
    """Add the itemsets of a node whose database is too large to search."""
    _emit(work, length, perfect, support)
