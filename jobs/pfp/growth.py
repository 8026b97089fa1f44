"""The stage FP: search one group, or a span of its search, for frequent itemsets.

A node of the search is a path of ranks, rarest first, and nodes are visited in tuple order. The
kernel searches whatever fits in memory. Above that, this module walks the same nodes in the same
order, filtering the group's rows as they stream from disk.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.api import Partition, Unit, current_unit
from mpilb.errors import InputError
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.memory import MB

Path = tuple[int, ...]
Rows = Callable[[], Iterable[np.ndarray]]

_END: Path = (2**32 - 1,)
_EFFORT = 1 << 22  # some milliseconds
_BATCH_BYTES = 4 * MB
_OUTPUT_RESERVE_BYTES = 64 * MB
_LEAST_WORKSPACE_BYTES, _MOST_WORKSPACE_BYTES = 8 * MB, 2048 * MB
_BYTES_PER_RANK = 64


class Span(NamedTuple):
    """The nodes from `start` up to, but without, `stop`."""

    start: Path = ()
    stop: Path = _END


class Node(NamedTuple):
    path: Path
    perfect: Path
    rows: Rows


class Searcher:
    """What a worker keeps from one group to the next."""

    def __init__(self, ranking: Ranking, free_bytes: int) -> None:
        # Labels number the items by name, so that sorting an itemset's labels sorts its names.
        order = pc.sort_indices(ranking.names).to_numpy()
        self.names = ranking.names.take(order)
        label_of = np.zeros(len(order) + 1, np.uint32)
        label_of[order + 1] = np.arange(len(order))
        self.batch_items = _BATCH_BYTES // (8 + self.names.nbytes // max(len(order), 1)) + 1
        room_bytes = free_bytes - _OUTPUT_RESERVE_BYTES - _BYTES_PER_RANK * len(order)
        size_bytes = min(max(room_bytes, _LEAST_WORKSPACE_BYTES), _MOST_WORKSPACE_BYTES)
        self.work = kernels.workspace.allocate(
            size_bytes, label_of, ranking.rank_type, self.batch_items
        )

    def take_found(self, baskets: int) -> pa.RecordBatch:
        work = self.work
        found = int(work.cursor["found"][0])
        offsets, counts = work.found_offsets[: found + 1].copy(), work.found_counts[:found].copy()
        labels = np.empty(offsets[-1], np.uint32)
        kernels.search.sort_found(work, labels)
        work.cursor["found"] = 0
        items = pa.ListArray.from_arrays(offsets, self.names.take(labels))
        return pa.record_batch({"items": items, "count": counts, "support": counts / baskets})


def search_group(
    max_length: int | None, group: Partition, ranking: Ranking
) -> Iterator[pa.RecordBatch]:
    unit = current_unit()
    searcher = unit.cached(Searcher, lambda: Searcher(ranking, unit.free_bytes()))
    root = Node((), (), lambda: (batch.column(0).to_numpy() for batch in group))
    size = group.size_bytes // ranking.rank_type.itemsize
    return _Search(unit, searcher, max_length or 2**31).run(
        root, ranking.ranks_in(unit.index), size
    )


class _Search:
    def __init__(self, unit: Unit, searcher: Searcher, max_length: int) -> None:
        self._unit, self._searcher, self._work = unit, searcher, searcher.work
        self._span: Span = unit.piece or Span()
        self._start = self._span.start  # moves on as the search does
        self._stop = self._span.stop  # moves back if it is divided
        self._min_count, self._max_length = unit.totals["min_count"], max_length
        self._capacity = len(self._work.occurrences)
        self._ranks = np.arange(len(self._work.counts))
        self._cursor = self._work.cursor[0]
        self._cursor["min_count"], self._cursor["max_length"] = self._min_count, max_length
        self._cursor["found"] = 0

    def run(self, root: Node, children: range, size: int) -> Iterator[pa.RecordBatch]:
        if size <= self._capacity:
            yield from self._search_children(root, children, root.rows)
        else:
            yield from self._search_in_loads(root, children, _measure(root.rows, self._ranks)[1])
        yield self._take_found()

    def _search_in_loads(
        self, node: Node, children: range, volumes: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        """Take as many children at a time as fit in memory."""
        ends = np.cumsum(volumes)
        while children := self._within_span(node, children):
            low = children.start
            fitting = int(ends.searchsorted(ends[low - 1] + self._capacity, "right"))
            high = min(fitting, children.stop)
            if high > low:
                rows = partial(_select, node.rows, range(low, high), self._ranks > 0)
                yield from self._search_children(node, range(low, high), rows)
            else:
                yield from self._descend(node, low)
            children = range(max(high, low + 1), children.stop)

    def _search_children(self, node: Node, children: range, rows: Rows) -> Iterator[pa.RecordBatch]:
        """`rows` fit in memory, and hold all the prefixes of these children."""
        while children := self._within_span(node, children):
            self._load(node, children, rows)
            too_large = yield from self._advance()
            if too_large is None:
                return
            yield from self._descend(node, too_large)
            children = range(too_large + 1, children.stop)

    def _descend(self, parent: Node, item: int) -> Iterator[pa.RecordBatch]:
        """Do for one node, from disk, what the kernel does in memory."""
        path, alone = (*parent.path, item), range(item, item + 1)
        self._check_depth(path)
        counts, volumes = _measure(
            partial(_select, parent.rows, alone, self._ranks < item), self._ranks
        )
        support, frequent = int(counts[0]), (counts >= self._min_count) & (self._ranks > 0)
        in_all = np.flatnonzero(frequent & (counts == support)).tolist()
        perfect = (*parent.perfect, *in_all)[: kernels.workspace.MAX_PERFECT]
        frequent[list(perfect)] = False
        node = Node(path, perfect, partial(_select, parent.rows, alone, frequent))
        if self._start <= path < self._stop:
            yield self._take_found()
            self._set_root(node)
            kernels.search.emit_node(self._work, len(path), len(perfect), support)
        if len(path) < self._max_length and frequent.any():
            yield from self._search_in_loads(node, range(1, item), volumes * frequent)

    def _within_span(self, node: Node, children: range) -> range:
        depth, low, high = len(node.path), children.start, children.stop
        if self._start[:depth] == node.path and len(self._start) > depth:
            low = max(low, self._start[depth])
        if self._stop[:depth] == node.path and len(self._stop) > depth:
            high = min(high, self._stop[depth] + (len(self._stop) > depth + 1))
        return range(low, high if node.path < self._stop else low)

    def _set_root(self, node: Node) -> None:
        self._cursor["root"] = self._cursor["depth"] = len(node.path)
        self._work.path[: len(node.path)] = node.path
        self._work.perfect[: len(node.perfect)] = node.perfect

    def _load(self, node: Node, children: range, rows: Rows) -> None:
        size = 0
        for some in rows():
            self._work.rows[size : size + len(some)] = some
            size += len(some)
        self._set_root(node)
        kernels.flat.index_rows(self._work, size, children.start, children.stop, len(node.perfect))

    def _advance(self) -> Generator[pa.RecordBatch, None, int | None]:
        """Run the kernel. Returns the root's child under which it ran out of room, if it did."""
        search, work, batch_items = kernels.search, self._work, self._searcher.batch_items
        start, stop = np.array(self._start, np.uint32), np.array(self._stop, np.uint32)
        while (status := search.advance(work, start, stop, batch_items, _EFFORT)) != search.DONE:
            self._unit.check()
            place = tuple(work.path[: self._cursor["depth"] + 1].tolist())
            self._check_depth(place)
            self._start = max(self._start, place)
            if status == search.OUT_OF_ROOM:
                return int(work.path[self._cursor["root"]])
            if work.found_offsets[self._cursor["found"]] >= batch_items:
                yield self._take_found()
            if self._unit.pieces_wanted and self._divide():
                break
        return None

    def _divide(self) -> bool:
        """Cut what is left between the children of the highest node that has any left."""
        for depth in range(self._cursor["root"], self._cursor["depth"] + 1):
            frame, path = self._work.frames[depth], tuple(self._work.path[:depth].tolist())
            items = self._work.children[frame["next_child"] : frame["end_child"]]["item"].tolist()
            cuts = [(*path, item) for item in items if self._start < (*path, item) < self._stop]
            if cuts:
                # Later children have more candidates, so the cuts crowd towards the end.
                count = self._unit.pieces_wanted
                chosen = {cuts[int(len(cuts) * (n / count) ** 0.25)] for n in range(1, count)}
                edges = [self._start, *sorted(chosen), self._stop]
                self._unit.divide(Span(self._span.start, self._start), map(Span, edges, edges[1:]))
                self._stop = self._start
                return True
        return False

    def _check_depth(self, path: Path) -> None:
        if len(path) > kernels.workspace.MAX_DEPTH:
            raise InputError(
                f"a set of {len(path)} items is frequent, and with it more subsets than any disk "
                "can hold. Raise the threshold, or set --max-length."
            )

    def _take_found(self) -> pa.RecordBatch:
        return self._searcher.take_found(self._unit.totals["baskets"])


def _select(rows: Rows, items: range, keep: np.ndarray) -> Iterator[np.ndarray]:
    for some in rows():
        selected = np.empty(len(some) + 1, some.dtype)
        size = kernels.flat.select_rows(
            some, items.start, items.stop, keep.view(np.uint8), selected
        )
        yield selected[:size]


def _measure(rows: Rows, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, volumes = np.zeros((2, len(ranks)), np.int64)
    for some in rows():
        kernels.flat.measure_rows(some, counts, volumes)
    return counts, volumes
