"""Collect the rows of each key into lists, spilling to disk what does not fit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpilb.channels.files import ShardFile, ShardWriter
from mpilb.channels.inputs import Partition
from mpilb.errors import JobError
from mpilb.memory import MB, format_size
from mpilb.operators.order import Order, concatenate
from mpilb.operators.partition import column_of, hash_partition
from mpilb.unit import current_unit

_WORKING_FACTOR = 12  # with many keys, grouping takes this many times the size of its input
_ONE_KEY_FACTOR = 4
_LEAST_BYTES, _MOST_BYTES = 4 * MB, 512 * MB
_SPILL_PARTITIONS = 32
_ROW = "\trow"  # a name that no key has


@dataclass(frozen=True)
class Grouping:
    keys: Sequence[str]
    order: Order | None

    def __call__(self, partition: Partition) -> Iterator[pa.RecordBatch]:
        return self._group(partition, partition.size_bytes, level=1)

    def _group(
        self, batches: Iterable[pa.RecordBatch], size_bytes: int, level: int
    ) -> Iterator[pa.RecordBatch]:
        room_bytes = current_unit().free_bytes() // _WORKING_FACTOR
        if size_bytes <= min(max(room_bytes, _LEAST_BYTES), _MOST_BYTES):
            yield from self._in_memory(batches)
            return
        path = current_unit().spill_path()
        writer = ShardWriter(path)
        for batch in batches:
            writer.write(hash_partition(batch, self.keys, _SPILL_PARTITIONS, level))
        writer.close()
        file = ShardFile(path)
        sizes = {n: size for n in range(_SPILL_PARTITIONS) if (size := file.size_bytes(n))}
        for number, size in sizes.items():
            if len(sizes) > 1:
                yield from self._group(file.batches(number), size, level + 1)
            elif size * _ONE_KEY_FACTOR <= current_unit().free_bytes():
                yield from self._in_memory(file.batches(number))
            else:
                raise JobError(
                    f"the rows of one key take {format_size(size)}, too much for one list. "
                    "Raise --memory, or use sort() in place of group()."
                )
        path.unlink()

    def _in_memory(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if not (batches := list(batches)):
            return
        rows = concatenate(batches)
        del batches
        if self.order:
            rows = rows.take(self.order.indices(self.order.keys(rows)))
        numbered = {key: column_of(rows, key) for key in self.keys}
        numbered[_ROW] = np.arange(len(rows), dtype=np.int32)
        groups = pa.table(numbered).group_by(list(self.keys), use_threads=False)
        *keys, members = (each.combine_chunks() for each in groups.aggregate([(_ROW, "list")]))
        values = rows.drop_columns(list(self.keys))
        lists = [pa.ListArray.from_arrays(members.offsets, v.take(members.values)) for v in values]
        yield pa.record_batch([*keys, *lists], [*self.keys, *values.schema.names])
