"""Baskets whose rows share a key, and may lie anywhere in the input."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Partition, Tables, current_unit
from mpilb.arrays.batches import column_of
from mpilb.arrays.numbering import encode
from mpilb.errors import InputError
from mpilb.jobs.pfp.baskets import MOST_ITEMS, Baskets, tidy
from mpilb.jobs.pfp.cells import Reader
from mpilb.memory import MB
from mpilb.operators.spill import Batches, Keyed, fitting_parts, room_bytes

_WORKING_FACTOR = 12
_MOST_PART_BYTES = 512 * MB  # well within the 32-bit offsets of a batch


def key_names(keys: Sequence[str]) -> list[str]:
    return [f"key{number}" for number in range(len(keys))]


def check_keys(keys: Tables) -> None:
    for field in keys.schema:
        if pa.types.is_nested(field.type):
            raise InputError(
                f"{keys.description}: column '{field.name}' is {field.type}, which is no key"
            )


def to_pairs(keys: Sequence[str], reader: Reader, batch: pa.RecordBatch) -> pa.RecordBatch:
    """A key and an item in each row. The item may be null, as an empty basket has a key too."""
    columns = pa.record_batch([tidy(column_of(batch, key)) for key in keys], key_names(keys))
    if any(column.null_count for column in columns.columns):
        whole = np.all([np.asarray(column.is_valid()) for column in columns.columns], axis=0)
        current_unit().count("rows_skipped", batch.num_rows - int(whole.sum()))
        columns, batch = columns.filter(whole), batch.filter(whole)
    rows, items = reader.pairs(batch)
    return (columns if rows is None else columns.take(rows)).append_column("item", items)


def gather_baskets(keys: Sequence[str], source: str, pairs: Partition) -> Iterator[pa.RecordBatch]:
    most_bytes, names = min(room_bytes(_WORKING_FACTOR), _MOST_PART_BYTES), key_names(keys)
    for [part] in fitting_parts([Keyed(pairs, names)], most_bytes) if pairs.size_bytes else ():
        table = _read_distinct(part, most_bytes, source)
        numbers, count = _number_keys(table.select(names))
        baskets = Baskets.of_pairs(numbers, table["item"], count)
        if np.diff(baskets.offsets).max(initial=0) > MOST_ITEMS:
            _check_lengths(_distinct(table), source)
        yield baskets.to_batch()


def _read_distinct(part: Batches, most_bytes: int, source: str) -> pa.Table:
    """A part that is too large is a few keys with very many rows, which have to be repeats."""
    batches, size_bytes = [], 0
    for batch in part:
        batches.append(batch)
        size_bytes += batch.nbytes
        if size_bytes > most_bytes:
            table = _distinct(pa.Table.from_batches(batches))
            _check_lengths(table, source)
            batches, size_bytes = table.to_batches(), 0
    return pa.Table.from_batches(batches)


def _distinct(pairs: pa.Table) -> pa.Table:
    return pairs.group_by(pairs.column_names, use_threads=False).aggregate([])


def _check_lengths(distinct: pa.Table, source: str) -> None:
    baskets = distinct.group_by(distinct.column_names[:-1], use_threads=False)
    lengths = baskets.aggregate([("item", "count")])
    for row in lengths.filter(pc.greater(lengths["item_count"], MOST_ITEMS))[:1].to_pylist():
        key = ", ".join(map(str, list(row.values())[:-1]))
        raise InputError(
            f"{source}: the basket with the key '{key}' has more than the limit of "
            f"{MOST_ITEMS:,} items. Check --basket, or drop its rows with --where."
        )


def _number_keys(keys: pa.Table) -> tuple[np.ndarray, int]:
    """Number the distinct keys from 0. Returns each row's number, and how many there are."""
    numbers, distinct = encode(keys[0])
    for column in keys.columns[1:]:
        both = numbers.to_numpy().astype(np.int64) << 32 | encode(column)[0].to_numpy()
        numbers, distinct = encode(pa.array(both))
    return numbers.to_numpy(), len(distinct)
