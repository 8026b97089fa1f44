"""Collect the rows of each key into lists, spilling to disk what does not fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpilb.arrays.batches import by_position, concatenate, key_of, take_rows
from mpilb.channels.inputs import Partition
from mpilb.errors import JobError
from mpilb.memory import MB, format_size
from mpilb.operators.order import Order
from mpilb.operators.spill import Keyed, fitting_parts, room_bytes
from mpilb.unit import current_unit

_WORKING_FACTOR = 12  # with many keys, grouping takes this many times the size of its input
_ONE_KEY_FACTOR = 4
_MOST_BYTES = 512 * MB


@dataclass(frozen=True)
class Grouping:
    keys: Sequence[str]
    order: Order | None

    def __call__(self, partition: Partition) -> Iterator[pa.RecordBatch]:
        if not partition.size_bytes:
            return
        most_bytes = min(room_bytes(_WORKING_FACTOR), _MOST_BYTES)
        for [part] in fitting_parts([Keyed(partition, self.keys)], most_bytes):
            if part.size_bytes > max(most_bytes, current_unit().free_bytes() // _ONE_KEY_FACTOR):
                raise JobError(
                    f"the rows of one key take {format_size(part.size_bytes)}, too much for one "
                    "list. Raise --memory, or use sort() in place of group()."
                )
            yield self._in_memory(concatenate(part))

    def _in_memory(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if self.order:
            rows = take_rows(rows, self.order.indices(self.order.keys(rows)))
        columns = [*(key_of(rows, key) for key in self.keys), np.arange(len(rows), dtype=np.int32)]
        numbered = by_position(pa.table(columns, [*self.keys, "row"]))
        *by, number = numbered.column_names
        # On one thread, a list has its rows in the order in which they came.
        groups = numbered.group_by(by, use_threads=False).aggregate([(number, "list")])
        *keys, members = (each.combine_chunks() for each in groups)
        values = take_rows(rows.drop_columns(list(self.keys)), members.values.to_numpy())
        lists = [pa.ListArray.from_arrays(members.offsets, column) for column in values]
        return pa.record_batch([*keys, *lists], [*self.keys, *values.schema.names])
