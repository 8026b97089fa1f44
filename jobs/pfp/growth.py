"""The stage FP for all frequent itemsets. A node's path is its ranks, the rarest first."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mpilb import kernels
from mpilb.api import Partition, Unit, current_unit
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.jobs.pfp.walk import Found, Path, Rows, Walk, workspace_bytes


class _Node(NamedTuple):
    path: Path
    perfect: Path
    rows: Rows


def search_frequent(query: Query, group: Partition, ranking: Ranking) -> Found:
    return _Growth(current_unit(), query, ranking).run(group)


class _Growth(Walk[_Node]):
    def __init__(self, unit: Unit, query: Query, ranking: Ranking) -> None:
        layout = ranking.label_of, ranking.rank_type, ranking.catalog.batch_items
        work = unit.cached(
            _Growth, lambda: kernels.workspace.allocate(workspace_bytes(unit, ranking), *layout)
        )
        super().__init__(unit, query, ranking, work, len(work.occurrences))
        self._ranks = np.arange(len(work.counts))
        self._max_length = query.max_length

    def run(self, group: Partition) -> Found:
        """The included items have the first ranks, and every path starts with them."""
        included, ranking = self._ranking.included, self._ranking
        path = tuple(range(1, included + 1))
        root = _Node(path, (), lambda: (batch.column(0).to_numpy() for batch in group))
        if self._unit.index == 0 and 0 < included <= self._max_length:
            yield from self._emit(root, int(ranking.counts[0]))
        ranks = ranking.ranks_in(self._unit.index)
        children = range(max(ranks.start, included + 1), ranks.stop * (included < self._max_length))
        yield from self._search(root, children, group.size_bytes // ranking.rank_type.itemsize)

    def _volumes(self, node: _Node) -> np.ndarray:
        return _measure(node.rows, self._ranks)[1]

    def _rows_for(self, node: _Node, children: range | None) -> Rows:
        return partial(_select, node.rows, children, self._ranks > 0) if children else node.rows

    def _index(self, node: _Node, children: range, size: int) -> None:
        self._set_root(node)
        kernels.flat.index_rows(self._work, size, children.start, children.stop, len(node.perfect))

    def _run_kernel(self, start: np.ndarray, stop: np.ndarray, effort: int) -> int:
        return kernels.search.advance(self._work, start, stop, self._batch_items, effort)

    def _descend(self, parent: _Node, item: int) -> Found:
        path, alone = (*parent.path, item), range(item, item + 1)
        self._check_depth(path)
        counts, volumes = _measure(
            partial(_select, parent.rows, alone, self._ranks < item), self._ranks
        )
        support = int(counts[0])
        frequent = (counts >= self._cursor["min_count"]) & (self._ranks > 0)
        in_all = np.flatnonzero(frequent & (counts == support)).tolist()
        perfect = (*parent.perfect, *in_all)[: kernels.workspace.MAX_PERFECT]
        frequent[list(perfect)] = False
        node = _Node(path, perfect, partial(_select, parent.rows, alone, frequent))
        yield from self._emit(node, support)
        long_enough = len(path) + len(perfect) + frequent.sum() >= self._cursor["min_length"]
        if len(path) < self._max_length and frequent.any() and long_enough:
            yield from self._search_in_loads(node, range(1, item), volumes * frequent)

    def _emit(self, node: _Node, support: int) -> Found:
        if self._start <= node.path < self._stop:
            yield self._take_found()
            self._set_root(node)
            kernels.search.emit_node(self._work, len(node.path), len(node.perfect), support)

    def _set_root(self, node: _Node) -> None:
        self._set_path(node.path)
        self._work.perfect[: len(node.perfect)] = node.perfect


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
