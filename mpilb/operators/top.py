"""Keep the first few rows of a result, for a look at it on the terminal."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.arrays.batches import by_position
from mpilb.unit import current_unit


def first_rows(table: pa.Table, count: int, largest: Sequence[str]) -> pa.Table:
    """Those with the largest values in these columns, or any if there are none."""
    if not largest or not table.num_rows:
        return table[:count]
    keys = by_position(table.select(largest))
    ways = [(name, "descending") for name in keys.column_names]
    return table.take(pc.select_k_unstable(keys, count, ways))


class Top:
    """A fold that also counts the rows that it has seen as the job's `output_rows`."""

    def __init__(self, count: int, largest: Sequence[str]) -> None:
        self._count, self._largest = count, largest
        self._kept: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> None:
        current_unit().count("output_rows", batch.num_rows)
        table = pa.Table.from_batches([*self._kept, batch])
        self._kept = first_rows(table, self._count, self._largest).to_batches() or [batch]

    def finish(self) -> Iterator[pa.RecordBatch]:
        return iter(self._kept)
