"""Join the rows of one unit: index one side, and stream the other past it.

What does not fit in memory is spread over files by another hash, or where that does not help, as
with one key, taken in several loads. Either way the rows that come out are the same.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mpilb.arrays.batches import coalesced, within
from mpilb.memory import MB
from mpilb.operators import spill
from mpilb.operators.join_index import Index, IndexCache, index_bytes, loads
from mpilb.operators.join_spec import JoinSpec
from mpilb.operators.key_table import Matches
from mpilb.operators.keys import partition_by_key
from mpilb.unit import Unit

ALL_ROWS = range(2**62)
_RESERVE_BYTES = 72 * MB  # for the batches of the probe side and of the output
_LEAST_ROOM_BYTES = 8 * MB
_MOST_SPILL_LEVELS = 2
_PROBE_BATCH_BYTES = 2 * MB
_LEAST_ROWS_TO_DIVIDE = 500_000


class Rows(NamedTuple):
    """One side's rows, in a fixed order. `read(n)` gives those from its chunk `n` on."""

    read: Callable[[int], Iterable[pa.RecordBatch]]
    size_bytes: int
    chunks: int = 1
    cache_key: Any = None  # names these rows among the units of a stage

    @classmethod
    def of(cls, batches: spill.Batches) -> "Rows":
        return cls(lambda _chunk: batches, batches.size_bytes)


class Work(NamedTuple):
    """Which of a join's rows to make, of those that the two sides give."""

    build: int
    pairs: bool
    probe_alone: bool
    build_alone: bool
    probe_rows: range = ALL_ROWS

    @classmethod
    def of(cls, spec: JoinSpec, build: int, *, pairs: bool = True, alone: bool = True) -> "Work":
        probe_alone, build_alone = (alone and spec.emits_alone(s) for s in (1 - build, build))
        return cls(build, pairs and spec.has_pairs, probe_alone, build_alone)


class Joiner:
    """`as_piece` wraps work for `Unit.divide`. Without it, the unit is never divided."""

    def __init__(
        self, unit: Unit, spec: JoinSpec, as_piece: Callable[[Work], Any] | None = None
    ) -> None:
        self._unit, self._spec, self._as_piece = unit, spec, as_piece
        self.cache = unit.cached(IndexCache, IndexCache)

    def join(self, sides: Sequence[Rows], work: Work, level: int = 0) -> Iterator[pa.RecordBatch]:
        build, probe = sides[work.build], sides[1 - work.build]
        cached = self.cache.take(build.cache_key, build.chunks)
        index, held = cached or (Index(self._spec.keys[work.build]), 0)
        del cached
        room_bytes = self._room(index.loose_bytes if held == build.chunks else build.size_bytes)
        earlier: list[np.ndarray] = []  # which probe rows have matched in earlier loads
        for number, (load, is_last) in enumerate(loads(build.read(held), room_bytes)):
            is_only = is_last and not number
            far_too_large = not is_last and not number and build.size_bytes > room_bytes
            if far_too_large and level < _MOST_SPILL_LEVELS and work.probe_rows == ALL_ROWS:
                load.clear()
                yield from self._spill(sides, work, level)
                return
            index.extend(load)
            yield from self._probe(index, probe, work, earlier, is_last, is_only and not level)
            if is_only and build.cache_key is not None:
                self.cache.put(build.cache_key, index, build.chunks)
            index = Index(self._spec.keys[work.build])

    def _room(self, size_bytes: int) -> int:
        wanted = index_bytes(size_bytes // 8, size_bytes)  # as if each row were one word
        while (room := self._unit.free_bytes() - _RESERVE_BYTES) < wanted:
            if not self.cache.drop_oldest():
                break
        return max(room, _LEAST_ROOM_BYTES)

    def _spill(self, sides: Sequence[Rows], work: Work, level: int) -> Iterator[pa.RecordBatch]:
        with contextlib.ExitStack() as files:
            cuts = []
            for rows, keys in zip(sides, self._spec.keys, strict=True):
                batches = coalesced(rows.read(0), _PROBE_BATCH_BYTES)
                rounds = (partition_by_key(each, keys, spill.PARTS, level + 2) for each in batches)
                cuts.append(files.enter_context(spill.spilled(self._unit.spill_path(), rounds)))
            for parts in zip(*cuts, strict=True):
                yield from self.join(list(map(Rows.of, parts)), work, level + 1)

    def _probe(
        self,
        index: Index,
        probe: Rows,
        work: Work,
        earlier: list[np.ndarray],
        is_last: bool,
        may_divide: bool,
    ) -> Iterator[pa.RecordBatch]:
        spec, side = self._spec, 1 - work.build
        marks = np.zeros(len(index) if work.build_alone else 0, np.bool_)
        batches = coalesced(probe.read(0), _PROBE_BATCH_BYTES)
        for number, (first, batch) in enumerate(within(batches, work.probe_rows)):
            self._unit.check()
            matches, done = index.look_up(batch, spec.keys[side]), None
            runs = index.pairs(batch, matches) if work.pairs else ()
            for rows, partners, next_row in runs:
                yield spec.paired(side, rows, partners)
                if may_divide and next_row and self._unit.pieces_wanted:
                    row_count = probe.size_bytes * len(batch) // max(batch.nbytes, 1)
                    if self._divide(work, first, matches, next_row, row_count, len(index)):
                        done = next_row
                        break
            matched = matches.counts[:done] > 0
            self._unit.count("rows_matched", int(np.count_nonzero(matched)))
            if work.build_alone:
                marks[matches.last_rows[:done][matched]] = True
            if work.probe_alone:
                if number < len(earlier):
                    matched |= np.unpackbits(earlier[number], count=len(batch)).view(np.bool_)
                if is_last:
                    yield spec.alone(side, batch[:done], pa.array(matched))
                else:
                    earlier[number : number + 1] = [np.packbits(matched)]
            if done is not None:
                return
        for rows, matched in index.with_marks(marks) if work.build_alone else ():
            yield spec.alone(work.build, rows, pa.array(matched))

    def _divide(
        self, work: Work, first: int, matches: Matches, row: int, row_count: int, build_rows: int
    ) -> bool:
        """Cut the probe rows after the batch's `row` into pieces with about as much work each."""
        count, end = self._unit.pieces_wanted, first + len(matches.counts)
        pairs_left = np.cumsum(matches.counts[row:], dtype=np.int64)
        in_batch = int(pairs_left[-1]) if len(pairs_left) else 0
        later = max(min(row_count, work.probe_rows.stop) - end, 0)
        total = in_batch + int(later * max(matches.counts.mean(), 1))
        # Whoever takes a piece may have to build the index first.
        if self._as_piece is None or total < max(_LEAST_ROWS_TO_DIVIDE, build_rows // 2):
            return False
        cuts = {
            first + row + int(pairs_left.searchsorted(share)) + 1
            if share < in_batch
            else end + later * (share - in_batch) // max(total - in_batch, 1)
            for share in (total * n // count for n in range(1, count))
        }
        start, stop = work.probe_rows.start, work.probe_rows.stop
        edges = sorted({start, first + row, stop} | {cut for cut in cuts if cut < stop})
        done, *pieces = (
            work._replace(build_alone=False, probe_rows=range(*span))
            for span in itertools.pairwise(edges)
        )
        if work.build_alone:
            pieces.append(work._replace(pairs=False, probe_alone=False))
        self._unit.divide(self._as_piece(done), map(self._as_piece, pieces))
        return True
