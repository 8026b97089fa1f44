"""The stage FP for closed, maximal and top-K itemsets, from whole baskets."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpilb import kernels
from mpilb.api import Partition, Unit, current_unit
from mpilb.jobs.pfp.query import Query
from mpilb.jobs.pfp.ranking import Ranking
from mpilb.jobs.pfp.walk import Found, Path, Rows, Walk, workspace_bytes


class _Node(NamedTuple):
    path: Path
    members: np.ndarray
    labels: np.ndarray  # by the numbers that its rows hold
    rows: Rows


def search_closed(query: Query, group: Partition, ranking: Ranking) -> Found:
    return _Closure(current_unit(), query, ranking).run(group)


class _Closure(Walk[_Node]):
    def __init__(self, unit: Unit, query: Query, ranking: Ranking) -> None:
        layout = len(ranking.label_of), ranking.catalog.batch_items, query.top_k
        work = unit.cached(
            _Closure, lambda: kernels.lattice.allocate(workspace_bytes(unit, ranking), *layout)
        )
        super().__init__(unit, query, ranking, work, len(work.projection) - kernels.machine.LANES)
        self._cursor["maximal"], self._cursor["top_k"] = query.kind == "maximal", query.top_k

    def run(self, group: Partition) -> Found:
        def rows() -> Iterator[np.ndarray]:
            return (batch.column(0).to_numpy().astype(np.uint32, copy=False) for batch in group)

        ranking = self._ranking
        root = _Node((), np.empty(0, np.uint32), ranking.label_of, rows)
        size = group.size_bytes // ranking.rank_type.itemsize
        return self._search(root, ranking.ranks_in(self._unit.index), size)

    def _volumes(self, node: _Node) -> np.ndarray:
        return _measure(node.rows, len(node.labels))[1]

    def _rows_for(self, node: _Node, children: range | None) -> Rows:
        same_numbers = np.arange(len(node.labels), dtype=np.uint32)
        return partial(_select, node.rows, children, same_numbers) if children else node.rows

    def _index(self, node: _Node, children: range, size: int) -> None:
        self._set_root(node)
        kernels.closed_rows.index_rows(self._work, size, children.start, children.stop)

    def _run_kernel(self, start: np.ndarray, stop: np.ndarray, effort: int) -> int:
        return kernels.closed.advance(self._work, start, stop, self._batch_items, effort)

    def _descend(self, parent: _Node, item: int) -> Found:
        path, alone, work = (*parent.path, item), range(item, item + 1), self._work
        self._check_depth(path)
        counts, volumes = _measure(self._rows_for(parent, alone), len(parent.labels))
        yield self._take_found()
        self._set_root(parent)
        work.path[len(parent.path)] = item
        kernels.closed.open_node(work, counts.astype(np.uint32), int(counts[0]))
        frame = work.frames[len(path)]
        fertile = frame["next_child"] < frame["end_child"]
        labels = work.labels[frame["first_label"] : frame["end_label"]].copy()
        kept = np.concatenate([[0], work.order[: len(labels) - 1 if fertile else 0]])
        number_of = np.zeros(len(counts), np.uint32)
        number_of[kept] = np.arange(len(kept))
        rows = partial(_select, parent.rows, alone, number_of)
        for some in rows() if fertile and self._cursor["maximal"] else ():
            kernels.closed.tally_runs(work, some)
        kernels.closed.close_node(work, self._start <= path < self._stop)
        children = range(int(frame["next_child"]) + 1, int(frame["end_child"]) + 1)
        if not children:
            return
        node = _Node(path, work.members[: frame["members"]].copy(), labels, rows)
        if frame["form"] == kernels.workspace.MASKS and self._load_masks(node, frame.copy()):
            too_large = yield from self._advance()
            children = range(too_large or children.stop, children.stop)
        yield from self._search_in_loads(node, children, volumes[kept])

    def _load_masks(self, node: _Node, frame: np.void) -> bool:
        """Rows that are too many to load may still fit once the equal ones are merged."""
        root = self._set_root(node)
        for field in ("form", "live", "next_child", "end_child"):
            root[field] = frame[field]
        return all(
            kernels.closed.add_masks(self._work, rows, len(rows) - int(np.count_nonzero(rows)))
            for rows in node.rows()
        )

    def _set_root(self, node: _Node) -> np.void:
        """Start all stacks afresh, with a node that has no children yet."""
        work = self._work
        self._set_path(node.path)
        work.members[: len(node.members)] = node.members
        work.labels[: len(node.labels)] = node.labels
        work.frames[len(node.path)] = 0
        root: np.void = work.frames[len(node.path)]
        root["members"], root["end_label"] = len(node.members), len(node.labels)
        return root

    def _take_found(self) -> pa.RecordBatch:
        found = super()._take_found()
        if not self._cursor["top_k"]:
            return found
        owners = self._ranking.label_of[self._work.found_owners[: found.num_rows]]
        return found.add_column(0, "item", pa.array(owners))


def _select(rows: Rows, items: range, number_of: np.ndarray) -> Iterator[np.ndarray]:
    for some in rows():
        selected = np.empty_like(some)
        size = kernels.closed_rows.select_rows(some, items.start, items.stop, number_of, selected)
        yield selected[:size]


def _measure(rows: Rows, numbers: int) -> tuple[np.ndarray, np.ndarray]:
    counts, volumes = np.zeros((2, numbers), np.int64)
    for some in rows():
        kernels.closed_rows.measure_rows(some, counts, volumes)
    return counts, volumes
