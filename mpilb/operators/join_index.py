"""The build side of a join, in memory, and the indexes that a worker keeps between units."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.arrays.batches import combined, take_rows
from mpilb.arrays.columns import take, whole
from mpilb.arrays.types import has_offsets
from mpilb.memory import MB
from mpilb.operators.join_spec import Partners
from mpilb.operators.key_table import KeyTable, Matches, Run
from mpilb.operators.key_types import KeyColumn
from mpilb.operators.keys import encode_keys

MOST_INDEX_BYTES = 1536 * MB  # of rows, since a column of strings has 32-bit offsets
_BYTES_PER_ROW = 52  # slots, a link, a word and a mark
_BATCH_BYTES, _MOST_BATCH_BYTES = 4 * MB, 32 * MB
_MOST_SPAN_PER_ROW = 2


def index_bytes(rows: int, size_bytes: int) -> int:
    """The memory that it takes to build an index. The rows are held twice for a moment."""
    return 2 * size_bytes + _BYTES_PER_ROW * rows


class Pairs(NamedTuple):
    rows: pa.RecordBatch  # of the probe side
    partners: Partners
    next_row: int | None  # in the probe batch, unless these end among one row's matches


class Index:
    """The rows stay in the batches that they came in, which may be mapped files that the host's
    workers share, for as long as the probes come in much the same order as they do."""

    def __init__(self, keys: Sequence[KeyColumn]) -> None:
        self._key_columns = keys
        self._rows = pa.table({})
        self._table = KeyTable()
        self._row_bytes = 0, 0
        self._loose: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def loose_bytes(self) -> int:
        """Of the columns that may yet have to be copied into one piece."""
        return sum(self._loose.values())

    def extend(self, batches: list[pa.RecordBatch]) -> None:
        """Takes the batches out of the list, so that their memory is free as soon as it can be."""
        if not any(batches):
            return
        self._rows = pa.Table.from_batches([*self._rows.to_batches(), *filter(len, batches)])
        batches.clear()
        names = list(dict.fromkeys(key.name for key in self._key_columns))
        self._row_bytes = _row_bytes(self._rows)
        columns = zip(self._rows.column_names, self._rows.columns, strict=True)
        self._loose = {name: column.nbytes for name, column in columns if column.num_chunks > 1}
        self._table.extend(encode_keys(combined(self._rows.select(names)), self._key_columns))

    def look_up(self, batch: pa.RecordBatch, columns: Sequence[KeyColumn]) -> Matches:
        return self._table.look_up(encode_keys(batch, columns))

    def pairs(self, batch: pa.RecordBatch, matches: Matches) -> Iterator[Pairs]:
        """In runs of a bounded size."""
        if not (most := matches.counts.max(initial=0)):
            return
        sizes = zip(self._row_bytes, _row_bytes(pa.table(batch)), strict=True)
        usual, widest = (max(build + probe, 1) for build, probe in sizes)
        room = max(min(_BATCH_BYTES // usual, _MOST_BATCH_BYTES // widest), 1)
        runs = _single_pairs(matches, room) if most == 1 else self._table.pairs(matches, room)
        for probe_rows, build_rows, next_row in runs:
            if len(build_rows):
                first, end = probe_rows[0], probe_rows[-1] + 1
                is_whole = most == 1 and end - first == len(probe_rows)  # as with a foreign key
                rows = batch[first:end] if is_whole else take_rows(batch, probe_rows)
                yield Pairs(rows, self._partners(build_rows), next_row)

    def with_marks(self, marks: np.ndarray) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The rows in bounded runs, given marks on the last row of each key that has matched."""
        self._table.spread(marks)
        step = _BATCH_BYTES // max(self._row_bytes[0], 1) + 1
        for row in range(0, len(self), step):
            yield combined(self._rows.slice(row, step)), marks[row : row + step]

    def _partners(self, numbers: np.ndarray) -> Partners:
        first, last = int(numbers.min()), int(numbers.max())
        if last - first < _MOST_SPAN_PER_ROW * len(numbers):
            near, places = self._rows[first : last + 1], numbers - first
            return Partners(near.schema, lambda name: take(whole(near[name]), places))
        return Partners(self._rows.schema, lambda name: take(self._whole(name), numbers))

    def _whole(self, name: str) -> pa.Array:
        number = self._rows.schema.get_field_index(name)
        column = whole(self._rows[number])
        if self._loose.pop(name, None) is not None:
            self._rows = self._rows.set_column(number, self._rows.field(number), column)
        return column


def _single_pairs(matches: Matches, room: int) -> Iterator[Run]:
    for first in range(0, len(matches.counts), room):
        end = min(first + room, len(matches.counts))
        rows, partners = np.arange(first, end, dtype=np.int32), matches.last_rows[first:end]
        if not (matched := matches.counts[first:end] > 0).all():
            places = np.flatnonzero(matched)
            rows, partners = rows.take(places), partners.take(places)
        yield Run(rows, partners, end)


def _row_bytes(rows: pa.Table) -> tuple[int, int]:
    """The mean size of a row once it is decoded, and about the largest."""
    usual = widest = rows.nbytes // max(len(rows), 1)
    for column in rows.columns:
        if pa.types.is_dictionary(column.type):
            longest = _longest(pa.chunked_array(chunk.dictionary for chunk in column.chunks))
            usual, widest = usual + longest, widest + longest
        else:
            widest += _longest(column)
    return usual, widest


def _longest(column: pa.ChunkedArray) -> int:
    """About the size of the largest value, where sizes differ."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        lengths = pc.list_value_length(column)
        element_bytes = column.nbytes // (pc.sum(lengths).as_py() or 1) + 1
        return int(element_bytes * (pc.max(lengths).as_py() or 0))
    return int(has_offsets(column.type) and (pc.max(pc.binary_length(column)).as_py() or 0))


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
