"""Group rows by key and reduce each group, spilling to disk what does not fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.arrays.batches import by_position, column_of, empty, key_of
from mpilb.arrays.columns import canonical, take
from mpilb.arrays.numbering import encode
from mpilb.channels.files import ShardWriter
from mpilb.errors import InputError
from mpilb.memory import MB
from mpilb.operators import spill
from mpilb.operators.partition import hash_partition
from mpilb.unit import current_unit

_LEAST_PENDING_BYTES = 4 * MB
_WORKING_FACTOR = 12  # grouping takes up to this many times the size of its input


@dataclass(frozen=True)
class Reduction:
    """A function that can be applied again to its own results, in any order."""

    column: str
    function: ClassVar[str]

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        return column_of(batch, self.column)


class Sum(Reduction):
    function = "sum"


class Min(Reduction):
    function = "min"


class Max(Reduction):
    function = "max"


@dataclass(frozen=True)
class Count(Reduction):
    """The number of rows."""

    column: str = ""
    function = "sum"

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        return pa.repeat(1, batch.num_rows)


@dataclass(frozen=True)
class Aggregation:
    keys: Sequence[str]
    reductions: Mapping[str, Reduction]

    def select(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Make each row a group of one."""
        keys = {key: key_of(batch, key) for key in self.keys}
        values = {name: reduction.values(batch) for name, reduction in self.reductions.items()}
        return pa.record_batch(keys | values)

    def count_codes(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        """Where the rows of a dictionary column are only counted, that needs no hashing."""
        key, *others = self.keys
        column = batch[key] if key in batch.schema.names and not others else None
        if not isinstance(column, pa.DictionaryArray) or column.null_count:
            return None
        counted = all(isinstance(reduction, Count) for reduction in self.reductions.values())
        if not counted or len(column.dictionary) > len(column):
            return None
        counts = np.zeros(len(column.dictionary), np.int64)
        np.add.at(counts, column.indices.to_numpy(), 1)
        groups = {key: canonical(column.dictionary)} | dict.fromkeys(self.reductions, counts)
        return (
            pa.record_batch(groups) if counts.all() else pa.record_batch(groups).filter(counts > 0)
        )

    def merge(self, batches: list[pa.RecordBatch]) -> pa.Table:
        table = pa.concat_tables(map(pa.table, batches), promote_options="permissive")
        sums = [name for name, each in self.reductions.items() if each.function == "sum"]
        risky = {name: kinds for name in sums if (kinds := _sum_types(name, table[name]))}
        table = _cast(table, {name: wide for name, (wide, _) in risky.items()})
        key, names = table[0], None
        if key.type == pa.string():
            codes, names = encode(key)
            table = table.set_column(0, self.keys[0], codes)
        table = by_position(table)
        keys, values = table.column_names[: len(self.keys)], table.column_names[len(self.keys) :]
        functions = [
            *zip(values, (each.function for each in self.reductions.values()), strict=True)
        ]
        merged = table.group_by(keys, use_threads=False).aggregate(functions)
        merged = merged.rename_columns([*self.keys, *self.reductions])
        if names is not None:
            merged = merged.set_column(0, self.keys[0], take(names, merged[0].to_numpy()))
        for name, (_, kind) in risky.items():
            try:
                merged = _cast(merged, {name: kind})
            except pa.ArrowInvalid:
                raise _too_large(name, kind) from None
        return merged


def _sum_types(name: str, column: pa.ChunkedArray) -> tuple[pa.DataType, pa.DataType] | None:
    """The type to add a column up in, and that of its sums, if its own will not do.

    Arrow's sums of integers and decimals wrap around in silence.
    """
    kind = column.type
    if pa.types.is_decimal(kind):
        wide, own = pa.decimal256(76, kind.scale), pa.decimal128(38, kind.scale)
        if kind.bit_width < own.bit_width:
            return own, own
        limit = 10 ** ((38 if kind.bit_width == own.bit_width else 76) - kind.scale)
    elif kind in (pa.int64(), pa.uint64()):
        wide, own, limit = pa.decimal128(38), kind, 2**63
    else:
        return None
    largest = max(abs(end or 0) for end in pc.min_max(column).as_py().values())
    if largest * len(column) < limit:
        return None
    if kind.bit_width == wide.bit_width:
        raise _too_large(name, kind)
    return wide, own


def _too_large(name: str, kind: pa.DataType) -> InputError:
    advice = "Cast its column to a wider decimal or a float."
    return InputError(f"the sum '{name}' passes the {kind.bit_width} bits of {kind}. {advice}")


def _cast(table: pa.Table, types: Mapping[str, pa.DataType]) -> pa.Table:
    for name, kind in types.items():
        table = table.set_column(table.schema.get_field_index(name), name, table[name].cast(kind))
    return table


class Aggregator:
    """A fold. When its groups outgrow memory it spreads them over a file, by another hash."""

    def __init__(self, aggregation: Aggregation, level: int = 1) -> None:
        self._aggregation, self._level = aggregation, level
        self._batches: list[pa.RecordBatch] = []
        self._size_bytes = 0
        self._merge_at_bytes = _LEAST_PENDING_BYTES
        self._path = current_unit().spill_path()
        self._spill: ShardWriter | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._size_bytes += batch.nbytes
        if self._size_bytes < self._merge_at_bytes:
            return
        self._merge()
        room_bytes = current_unit().free_bytes() // _WORKING_FACTOR
        if 2 * self._size_bytes > max(room_bytes, _LEAST_PENDING_BYTES):
            self._write_out()
        self._merge_at_bytes = max(min(4 * self._size_bytes, room_bytes), _LEAST_PENDING_BYTES)

    def finish(self) -> Iterator[pa.RecordBatch]:
        self._merge()
        if self._spill is None:
            yield from self._batches
            return
        self._write_out()
        self._spill.close()
        for partition in range(spill.PARTS):
            inner = Aggregator(self._aggregation, self._level + 1)
            for batch in self._spill.file.batches(partition):
                inner.add(batch)
            yield from inner.finish()
        self._path.unlink()

    def _merge(self) -> None:
        if self._batches:
            table = self._aggregation.merge(self._batches).combine_chunks()
            self._batches = table.to_batches() or [empty(table.schema)]
            self._size_bytes = table.nbytes

    def _write_out(self) -> None:
        self._spill = self._spill or ShardWriter(self._path)
        keys = self._aggregation.keys
        for batch in self._batches:
            self._spill.write(hash_partition(batch, keys, spill.PARTS, self._level))
        self._batches, self._size_bytes = [], 0


class Combiner:
    """The fold that turns a unit's rows into groups before they are shuffled."""

    def __init__(self, aggregation: Aggregation) -> None:
        self._aggregation, self._aggregator = aggregation, Aggregator(aggregation)
        self._batches = 0
        self._only: pa.RecordBatch | None = None  # A unit's one batch of counts needs no merging.

    def add(self, batch: pa.RecordBatch) -> None:
        counted = self._aggregation.count_codes(batch)
        self._batches += 1
        if self._batches == 1 and counted is not None:
            self._only = counted
            return
        if self._only is not None:
            self._aggregator.add(self._only)
            self._only = None
        self._aggregator.add(self._aggregation.select(batch) if counted is None else counted)

    def finish(self) -> Iterator[pa.RecordBatch]:
        return self._aggregator.finish() if self._only is None else iter([self._only])
