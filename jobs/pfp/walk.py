"""What all searches of a group share: spans of paths, loads that fit in memory, and division.

A node of a search is a path of numbers, and nodes are visited in tuple order. A kernel searches
whatever fits in memory. Above that, a `Walk` visits the same nodes in the same order, filtering the
group's rows as they stream from disk.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.api import Unit
from mpilb.errors import InputError
from mpilb.jobs.pfp.itemsets import Itemsets
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.memory import MB

Path = tuple[int, ...]
Rows = Callable[[], Iterable[np.ndarray]]
Found = Iterator[pa.RecordBatch]

_END: Path = (2**32 - 1,)
_EFFORT = 1 << 22  # some milliseconds
_OUTPUT_RESERVE_BYTES = 64 * MB
_LEAST_WORKSPACE_BYTES, _MOST_WORKSPACE_BYTES = 8 * MB, 2048 * MB
_BYTES_PER_RANK = 96


class Span(NamedTuple):
    """The nodes from `start` up to, but without, `stop`."""

    start: Path = ()
    stop: Path = _END


class _HasPath(Protocol):
    @property
    def path(self) -> Path: ...


Node = TypeVar("Node", bound=_HasPath)


def workspace_bytes(unit: Unit, ranking: Ranking) -> int:
    room_bytes = unit.free_bytes() - _OUTPUT_RESERVE_BYTES - _BYTES_PER_RANK * len(ranking.names)
    return min(max(room_bytes, _LEAST_WORKSPACE_BYTES), _MOST_WORKSPACE_BYTES)


class Walk(ABC, Generic[Node]):
    """One unit's search. `capacity` is how many ranks a load may hold."""

    def __init__(
        self, unit: Unit, query: Query, ranking: Ranking, work: Any, capacity: int
    ) -> None:
        self._unit, self._ranking, self._work, self._capacity = unit, ranking, work, capacity
        self._span: Span = unit.piece or Span()
        self._start = self._span.start  # moves on as the search does
        self._stop = self._span.stop  # moves back if it is divided
        self._batch_items = ranking.catalog.batch_items
        work.cursor.fill(0)
        self._cursor = work.cursor[0]
        self._cursor["min_count"] = unit.totals["min_count"]
        self._cursor["min_length"], self._cursor["max_length"] = query.min_length, query.max_length

    @abstractmethod
    def _volumes(self, node: Node) -> np.ndarray:
        """For each child, at least the size of the rows that it needs."""

    @abstractmethod
    def _rows_for(self, node: Node, children: range | None) -> Rows:
        """The node's rows that these children need, or all."""

    @abstractmethod
    def _index(self, node: Node, children: range, size: int) -> None:
        """Make the rows that were loaded the kernel's root."""

    @abstractmethod
    def _run_kernel(self, start: np.ndarray, stop: np.ndarray, effort: int) -> int: ...

    @abstractmethod
    def _descend(self, parent: Node, item: int) -> Found:
        """Do for one node, from disk, what the kernel does in memory."""

    def _search(self, root: Node, children: range, size: int) -> Found:
        if size <= self._capacity:
            yield from self._search_children(root, children, self._rows_for(root, None))
        else:
            yield from self._search_in_loads(root, children, self._volumes(root))
        yield self._take_found()

    def _search_in_loads(self, node: Node, children: range, volumes: np.ndarray) -> Found:
        """Take as many children at a time as fit in memory."""
        ends = np.cumsum(volumes)
        while children := self._within_span(node, children):
            low = children.start
            fitting = int(ends.searchsorted(ends[low - 1] + self._capacity, "right"))
            high = min(fitting, children.stop)
            if high > low:
                some = range(low, high)
                yield from self._search_children(node, some, self._rows_for(node, some))
            else:
                yield from self._descend(node, low)
            children = range(max(high, low + 1), children.stop)

    def _search_children(self, node: Node, children: range, rows: Rows) -> Found:
        """`rows` fit in memory, and hold all that these children need."""
        while children := self._within_span(node, children):
            size = 0
            for some in rows():
                self._work.rows[size : size + len(some)] = some
                size += len(some)
            self._index(node, children, size)
            too_large = yield from self._advance()
            if too_large is None:
                return
            yield from self._descend(node, too_large)
            children = range(too_large + 1, children.stop)

    def _within_span(self, node: Node, children: range) -> range:
        depth, low, high = len(node.path), children.start, children.stop
        if self._start[:depth] == node.path and len(self._start) > depth:
            low = max(low, self._start[depth])
        if self._stop[:depth] == node.path and len(self._stop) > depth:
            high = min(high, self._stop[depth] + (len(self._stop) > depth + 1))
        return range(low, high if node.path < self._stop else low)

    def _set_path(self, path: Path) -> None:
        self._cursor["root"] = self._cursor["depth"] = len(path)
        self._work.path[: len(path)] = path

    def _advance(self) -> Generator[pa.RecordBatch, None, int | None]:
        """Run the kernel. Returns the root's child under which it ran out of room, if it did."""
        paths, work = kernels.paths, self._work
        start, stop = np.array(self._start, np.uint32), np.array(self._stop, np.uint32)
        while (status := self._run_kernel(start, stop, _EFFORT)) != paths.DONE:
            self._unit.check()
            place = tuple(work.path[: self._cursor["depth"] + 1].tolist())
            self._check_depth(place)
            self._start = max(self._start, place)
            if status == paths.OUT_OF_ROOM:
                return int(work.path[self._cursor["root"]])
            if work.found_offsets[self._cursor["found"]] >= self._batch_items:
                yield self._take_found()
            if self._unit.pieces_wanted and self._divide():
                break
        return None

    def _divide(self) -> bool:
        """Cut what is left between the children of the highest nodes that have any left."""
        wanted, chosen = self._unit.pieces_wanted - 1, set[Path]()
        for depth in range(self._cursor["root"], self._cursor["depth"] + 1):
            frame, path = self._work.frames[depth], tuple(self._work.path[:depth].tolist())
            items = self._work.children[frame["next_child"] : frame["end_child"]]["item"].tolist()
            cuts = [(*path, item) for item in items if self._start < (*path, item) < self._stop]
            count = wanted - len(chosen)
            if len(cuts) > count:
                # Later children have more candidates, so the cuts crowd towards the end.
                chosen |= {
                    cuts[int(len(cuts) * ((n + 1) / (count + 1)) ** 0.25)] for n in range(count)
                }
                break
            chosen.update(cuts)
        if chosen:
            edges = [self._start, *sorted(chosen), self._stop]
            self._unit.divide(Span(self._span.start, self._start), map(Span, edges, edges[1:]))
            self._stop = self._start
        return bool(chosen)

    def _check_depth(self, path: Path) -> None:
        if len(path) > (most := kernels.workspace.MAX_DEPTH):
            raise InputError(
                f"the search has passed its limit of {most:,} steps to one itemset. "
                "Raise the threshold, or set --max-length."
            )

    def _take_found(self) -> pa.RecordBatch:
        work, found = self._work, int(self._cursor["found"])
        offsets, counts = work.found_offsets[: found + 1], work.found_counts[:found].copy()
        labels = np.empty(offsets[-1], np.uint32)
        kernels.itemsets.sort_labels(offsets, work.found_items, labels)
        self._cursor["found"] = 0
        return pa.record_batch({"items": Itemsets(offsets, labels).to_column(), "count": counts})
