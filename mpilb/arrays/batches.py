"""Record batches: their columns by name, their rows by number, and several as one."""

import math
import time
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from mpilb.arrays.columns import canonical, decode, take, whole
from mpilb.arrays.types import plain_schema
from mpilb.errors import InputError


def empty(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema)


def column_of(batch: pa.RecordBatch, name: str) -> pa.Array:
    """A column by name, without a dictionary, since each batch has its own."""
    if name not in batch.schema.names:
        raise InputError(f"there is no column '{name}' among {batch.schema.names}")
    return decode(batch[name])


def key_of(batch: pa.RecordBatch, name: str) -> pa.Array:
    """The same, for hashing or grouping, which go by bits."""
    return canonical(column_of(batch, name))


def take_rows(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([take(each, rows) for each in batch], schema=batch.schema)


def decoded(batch: pa.RecordBatch, keep: Collection[str] = ()) -> pa.RecordBatch:
    """Without dictionaries or runs, except in the columns to `keep`."""
    schema = plain_schema(batch.schema, keep)
    if schema == batch.schema:
        return batch
    pairs = zip(schema.names, batch, strict=True)
    columns = [column if name in keep else decode(column) for name, column in pairs]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def by_position(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    """With the columns named 0, 1 and so on. Arrow takes a name such as `.k` for a path."""
    return rows.rename_columns(list(map(str, range(rows.num_columns))))


def concatenate(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """A column whose type differs between the batches gets one that holds them all."""
    return combined(pa.concat_tables(map(pa.table, batches), promote_options="permissive"))


def combined(table: pa.Table) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(whole, table)), schema=table.schema)


def coalesced(
    batches: Iterable[pa.RecordBatch], least_bytes: int, patience_s: float = math.inf
) -> Iterator[pa.RecordBatch]:
    """Batches that are worth their overhead, or smaller ones where rows are slow to come.

    Those with dictionaries stay apart: not all can be merged, and codes hide the size of values.
    """
    pending: list[pa.RecordBatch] = []
    size_bytes, since_s = 0, time.monotonic()
    for batch in filter(len, batches):
        pending.append(batch)
        size_bytes += batch.nbytes
        is_due = size_bytes >= least_bytes or time.monotonic() - since_s >= patience_s
        if is_due or (len(pending) == 1 and plain_schema(batch.schema) != batch.schema):
            yield pa.concat_batches(pending) if len(pending) > 1 else batch
            pending, size_bytes, since_s = [], 0, time.monotonic()
    if pending:
        yield pa.concat_batches(pending) if len(pending) > 1 else pending[0]


def within(batches: Iterable[pa.RecordBatch], rows: range) -> Iterator[tuple[int, pa.RecordBatch]]:
    """These rows, in batches, each with the number of its first."""
    first = 0
    for batch in batches:
        if part := batch[max(rows.start - first, 0) : min(rows.stop - first, len(batch))]:
            yield max(first, rows.start), part
        first += len(batch)
        if first >= rows.stop:
            return
