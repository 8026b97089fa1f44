"""Sort records of 100 bytes by their first 10, with a generator and a validator."""

from collections.abc import Iterator
from functools import partial
from typing import Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Job, Options, Partition, Paths, Result, Tables, current_unit
from mpilb.api.options import check_whole
from mpilb.arrays.batches import column_of
from mpilb.errors import JobError
from mpilb.operators.partition import hash_rows

COLUMN_BYTES = {"key": 10, "value": 90}
_SPLIT_RECORDS, _BATCH_RECORDS = 320_000, 40_000


def terasort(inputs: Paths, **options: Unpack[Options]) -> Result:
    """The rows of any table, in the order of its column `key`."""
    job = Job(**options)
    records = Tables(inputs)
    keys = job.read(records.select(["key"])).named("sample")
    return job.run(job.read(records).sort(records.column("key"), sample=keys))


def generate_records(records: int, *, seed: int = 0, **options: Unpack[Options]) -> Result:
    """Random text in the columns `key` and `value`. The rows depend on these arguments only."""
    job = Job(**options)
    check_whole(records, "--records", 10**11)
    check_whole(seed, "--seed", least=0)
    splits = -(-records // _SPLIT_RECORDS)
    return job.run(job.generate(partial(_random_records, records, seed), splits))


def teravalidate(unsorted: Paths, result: Paths, **options: Unpack[Options]) -> Result:
    """Raise `JobError` unless `result` holds the rows of `unsorted`, in order."""
    job = Job(**options)
    before = job.read(Tables(unsorted)).combine(_Outline).gather()
    after = job.read(Tables(result)).combine(_Outline).gather()
    return job.run(before.process(_compare, after).named("compare"))


def _random_records(records: int, seed: int, split: int) -> Iterator[dict[str, pa.Array]]:
    random = np.random.PCG64([seed, split])
    end = min(records, (split + 1) * _SPLIT_RECORDS)
    for first in range(split * _SPLIT_RECORDS, end, _BATCH_RECORDS):
        count = min(_BATCH_RECORDS, end - first)
        yield {name: _random_text(random, count, size) for name, size in COLUMN_BYTES.items()}


def _random_text(random: np.random.PCG64, count: int, length: int) -> pa.Array:
    """Of the 64 characters from `0` on."""
    text = (random.random_raw(count * length // 8 + 1).view(np.uint8) & 63) + ord("0")
    offsets = np.arange(count + 1, dtype=np.int32) * length
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))


def _in_order(keys: pa.Array) -> bool:
    """Arrow's sort is stable, so it leaves sorted keys where they are."""
    return np.array_equal(pc.sort_indices(keys), np.arange(len(keys)))


class _Outline:
    """A fold that gives, for each batch, its ends and a checksum that no order changes."""

    def __init__(self) -> None:
        self._rows: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            keys = column_of(batch, "key")
            outline = {
                "split": [current_unit().index],
                "records": [batch.num_rows],
                "checksum": hash_rows(batch, sorted(batch.schema.names)).sum(keepdims=True),
                "in_order": [_in_order(keys)],
                "ends": pa.ListArray.from_arrays([0, 2], keys.take([0, len(keys) - 1])),
            }
            self._rows.append(pa.record_batch(outline))

    def finish(self) -> list[pa.RecordBatch]:
        return self._rows


def _compare(before: Partition, after: Partition) -> dict[str, list[int | str]]:
    expected, found = before.read_all(), after.read_all()
    records, checksum = _totals(found)
    if (records, checksum) != _totals(expected):
        raise JobError(
            f"the result's {records:,} records are not the input's {_totals(expected)[0]:,}"
        )
    if records:
        ends = found.sort_by("split")["ends"].combine_chunks().flatten()
        if not (pc.all(found["in_order"]).as_py() and _in_order(ends)):
            raise JobError("the result is not in the order of its keys")
    return {"records": [records], "checksum": [f"{checksum:016x}"]}


def _totals(outline: pa.Table) -> tuple[int, int]:
    rows = outline.to_pylist()
    return sum(row["records"] for row in rows), sum(row["checksum"] for row in rows) % 2**64
