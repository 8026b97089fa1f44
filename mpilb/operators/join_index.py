"""The build side of a join, in memory, and the indexes that a worker keeps between units."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb import kernels
from mpilb.memory import MB
from mpilb.operators.key_types import KeyColumn
from mpilb.operators.keys import encode_keys

MOST_INDEX_BYTES = 1536 * MB  # of rows, since a column of strings has 32-bit offsets
_SLOTS_PER_ROW, _LEAST_SLOTS_PER_ROW = 2, 1.3
_MOST_PLACES_PER_ROW = 8
_BYTES_PER_ROW = 52  # slots, a link, a word and a mark
_BATCH_BYTES, _MOST_BATCH_BYTES = 4 * MB, 32 * MB


def index_bytes(rows: int, size_bytes: int) -> int:
    """The memory that it takes to build an index. The rows are held twice for a moment."""
    return 2 * size_bytes + _BYTES_PER_ROW * rows


class Matches(NamedTuple):
    """For each probe row: the last of its matches, and how many it has."""

    last_rows: np.ndarray
    counts: np.ndarray
    most: int


class Index:
    """Unique whole numbers that lie close together, as ids do, are their own places in an array.
    Other keys go into a hash table."""

    def __init__(self, keys: Sequence[KeyColumn]) -> None:
        self.rows = pa.record_batch({})
        self._key_columns = keys
        self._places: np.ndarray | None = None
        self._slots = np.zeros(1, kernels.joining.SLOT)
        self._earlier = np.empty(0, np.int32)

    def __len__(self) -> int:
        return len(self.rows)

    def extend(self, batches: list[pa.RecordBatch]) -> None:
        """Takes the batches out of the list, so that their memory is free as soon as it can be."""
        first = len(self)
        if not any(batches):
            return
        self.rows = pa.concat_batches([self.rows, *batches] if first else batches)
        batches.clear()
        count = len(self.rows)
        self._keys = encode_keys(self.rows, self._key_columns)
        self._row_bytes = _row_bytes(self.rows)
        self._places = None if first else self._place_directly()
        if self._places is not None:
            return
        if count * _LEAST_SLOTS_PER_ROW >= len(self._slots):
            self._slots, first = np.empty(_SLOTS_PER_ROW * count + 1, kernels.joining.SLOT), 0
            self._slots.view(np.uint8).fill(0)  # Pages that are read first are faulted in twice.
        self._earlier = np.concatenate([self._earlier[:first], np.empty(count - first, np.int32)])
        kernels.joining.insert(self._slots, self._earlier, *self._keys, first)

    def _place_directly(self) -> np.ndarray | None:
        words, valid, offsets, _ = self._keys
        self._least, most = int(words.view(np.int64).min()), int(words.view(np.int64).max())
        if len(valid) or len(offsets) or most - self._least >= _MOST_PLACES_PER_ROW * len(words):
            return None
        places = np.full(most - self._least + 1, 0, np.int32)
        return places if kernels.joining.place_directly(places, words, self._least) else None

    def look_up(self, batch: pa.RecordBatch, columns: Sequence[KeyColumn]) -> Matches:
        joining, keys = kernels.joining, encode_keys(batch, columns)
        last_rows, counts = found = np.empty((2, len(batch)), np.int32)
        if self._places is not None:
            most = joining.look_up_directly(self._places, self._least, *keys[:2], *found)
        else:
            known = self._keys if len(self) else keys
            most = joining.look_up(self._slots, known.offsets, known.text, *keys, *found)
        return Matches(last_rows, counts, most)

    def pairs(
        self, batch: pa.RecordBatch, matches: Matches
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray, int | None]]:
        """Bounded runs of probe rows and of their partners' numbers. With each comes the number of
        the probe row that is next, unless the run ends among one row's matches."""
        if not matches.most:
            return
        sizes = zip(self._row_bytes, _row_bytes(batch), strict=True)
        usual, widest = (max(build + probe, 1) for build, probe in sizes)
        room = max(min(_BATCH_BYTES // usual, _MOST_BATCH_BYTES // widest), 1)
        if matches.most == 1 and matches.counts.all():  # as with a foreign key
            for row in range(0, len(batch), room):
                end = min(row + room, len(batch))
                yield batch[row:end], matches.last_rows[row:end], end
            return
        row, match = 0, kernels.joining.NO_ROW
        while row < len(batch):
            probe_rows, build_rows = np.empty((2, room), np.int32)
            count, row, match = kernels.joining.list_pairs(
                self._earlier, *matches[:2], row, match, probe_rows, build_rows
            )
            between_rows = match == kernels.joining.NO_ROW
            probes = pc.take(batch, probe_rows[:count], boundscheck=False)
            yield probes, build_rows[:count], row if between_rows else None

    def with_marks(self, marks: np.ndarray) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The rows in bounded runs, given marks on the last row of each key that has matched."""
        if self._places is None:
            kernels.joining.spread_marks(self._earlier, marks.view(np.uint8))
        step = _BATCH_BYTES // max(self._row_bytes[0], 1) + 1 if len(self) else 1
        for row in range(0, len(self), step):
            yield self.rows[row : row + step], marks[row : row + step]


def _row_bytes(batch: pa.RecordBatch) -> tuple[int, int]:
    """The mean size of a row, and about the largest."""
    usual = widest = batch.nbytes // max(len(batch), 1)
    for column in batch.columns:
        kind = column.type
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            element_bytes = column.values.nbytes // max(len(column.values), 1) + 1
            widest += element_bytes * (pc.max(column.value_lengths()).as_py() or 0)
        elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            widest += pc.max(pc.binary_length(column)).as_py() or 0
    return usual, widest


def loads(
    batches: Iterable[pa.RecordBatch], room_bytes: int
) -> Iterator[tuple[list[pa.RecordBatch], bool]]:
    """Runs of batches whose index fits, each with whether it is the last. There is at least one."""
    load: list[pa.RecordBatch] = []
    rows = size_bytes = 0
    for batch in batches:
        rows, size_bytes = rows + len(batch), size_bytes + batch.nbytes
        if load and (index_bytes(rows, size_bytes) > room_bytes or size_bytes > MOST_INDEX_BYTES):
            yield load, False
            load, rows, size_bytes = [], len(batch), batch.nbytes
        load.append(batch)
    yield load, True


class IndexCache:
    """Each index holds the first so many chunks of one side of one bucket."""

    def __init__(self) -> None:
        self._indexes: OrderedDict[Hashable, tuple[Index, int]] = OrderedDict()

    def take(self, key: Hashable, chunks: int) -> tuple[Index, int] | None:
        """Remove an index, and return it if it holds no more than that many chunks."""
        held = self._indexes.pop(key, None)
        return held if held and held[1] <= chunks else None

    def put(self, key: Hashable, index: Index, chunks: int) -> None:
        self._indexes[key] = index, chunks

    def drop_oldest(self) -> bool:
        return bool(self._indexes) and bool(self._indexes.popitem(last=False))

    def clear(self) -> None:
        self._indexes.clear()
