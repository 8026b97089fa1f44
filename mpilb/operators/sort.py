"""Sort a partition, spilling to disk what does not fit."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mpilb.arrays.batches import concatenate, take_rows
from mpilb.channels.files import ShardWriter
from mpilb.memory import MB
from mpilb.operators.order import Order
from mpilb.unit import current_unit

_WORKING_FACTOR = 4  # the rows, their copy in one piece, and what later steps make of them
_ROW_BYTES = 12  # times that factor, for a row's word, its number and the ties
_LEAST_RUN_BYTES, _MOST_RUN_BYTES = 4 * MB, 512 * MB
_BLOCK_BYTES, _BATCH_BYTES = MB // 8, 4 * MB


def sort_batches(order: Order, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    free_bytes = current_unit().free_bytes() // _WORKING_FACTOR
    run_bytes = min(max(free_bytes, _LEAST_RUN_BYTES), _MOST_RUN_BYTES)
    runs: _Runs | None = None
    for rows, is_last in _gathered(batches, run_bytes):
        indices = order.indices(order.keys(rows))
        if is_last and not runs:
            yield from _taken(rows, indices, _BATCH_BYTES) if len(rows) else [rows]
            return
        runs = runs or _Runs(order)
        runs.add(_taken(rows, indices, _BLOCK_BYTES))
        del rows, indices
    if runs:
        yield from runs.merged(run_bytes // 2)


class _Runs:
    """Sorted runs in a file, as small blocks.

    Merging reads the blocks in the order of their first keys. Whatever sorts no later than the
    next unread block is then final, and what has to wait is at most one block of each run.
    """

    def __init__(self, order: Order) -> None:
        self._order, self._path = order, current_unit().spill_path()
        self._writer = ShardWriter(self._path)
        self._blocks = 0
        self._first_keys: list[pa.RecordBatch] = []

    def add(self, blocks: Iterable[pa.RecordBatch]) -> None:
        firsts = []
        for block in blocks:
            self._writer.append(self._blocks, block)
            self._blocks += 1
            firsts.append(self._order.keys(block[:1]).take([0]))  # A slice would keep the block.
        if firsts:
            self._first_keys.append(concatenate(firsts))

    def merged(self, step_bytes: int) -> Iterator[pa.RecordBatch]:
        self._writer.close()
        file, order, first_keys = self._writer.file, self._order, concatenate(self._first_keys)
        waiting: list[pa.RecordBatch] = []
        read_bytes = 0
        for block in order.indices(first_keys).tolist():
            if read_bytes >= step_bytes:
                rows = concatenate(waiting)
                final, rest = order.cut(rows, first_keys[block : block + 1])
                waiting, read_bytes = [rows.take(rest)], 0
                yield from _taken(rows, final, _BATCH_BYTES)
                del rows
            waiting += file.batches(block)
            read_bytes += _weight(waiting[-1])
        self._path.unlink()
        rows = concatenate(waiting)
        yield from _taken(rows, order.indices(order.keys(rows)), _BATCH_BYTES)


def _gathered(
    batches: Iterable[pa.RecordBatch], size_bytes: int
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Batches of about this size, each with whether it is the last."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0

    def take_all() -> pa.RecordBatch:
        rows = concatenate(pending)
        pending.clear()
        return rows

    for batch in batches:
        if pending_bytes >= size_bytes:
            pending_bytes = 0
            yield take_all(), False
        pending.append(batch)
        pending_bytes += _weight(batch)
    if pending:
        yield take_all(), True


def _taken(
    rows: pa.RecordBatch, indices: NDArray[np.int64], size_bytes: int
) -> Iterator[pa.RecordBatch]:
    step = size_bytes * len(rows) // (rows.nbytes + 1) + 1
    for start in range(0, len(indices), step):
        current_unit().check()
        yield take_rows(rows, indices[start : start + step])


def _weight(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes + _ROW_BYTES * batch.num_rows)
