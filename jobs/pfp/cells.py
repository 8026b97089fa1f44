"""The ways in which the cells of a table's row name its items."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Tables, current_unit
from mpilb.arrays.numbering import encode
from mpilb.arrays.types import is_list
from mpilb.errors import InputError
from mpilb.jobs.pfp.baskets import Baskets, tidy

TRUE_WORDS = ("1", "1.0", "true", "yes", "t", "y")
FALSE_WORDS = ("0", "0.0", "false", "no", "f", "n")

_WORKING_BYTES_PER_CELL = 128
_LEAST_SLICE_CELLS, _MOST_SLICE_CELLS = 1 << 20, 1 << 23


def reader_for(layout: str, columns: Tables) -> "Reader":
    """`columns` is the source with only those that hold items."""
    readers = {"one-hot": OneHot, "table": Attributes}
    reader: Reader = readers.get(layout, Values)(columns)
    if layout == "baskets" and not all(map(is_list, columns.schema.types)):
        raise InputError(
            f"{columns.description}: --item does not name a column of lists. "
            "For one row for each item of a basket, add --basket COL."
        )
    return reader


class Reader(ABC):
    item_type: pa.DataType = pa.string()

    def __init__(self, columns: Tables) -> None:
        self._columns, self._description = columns.schema.names, columns.description
        self._is_text = columns.is_text

    @abstractmethod
    def items_of_rows(self, batch: pa.RecordBatch) -> Baskets:
        """A basket for each row."""

    def in_slices(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """A cell that takes one bit in its batch takes many bytes on its way to a basket."""
        cells = max(current_unit().free_bytes() // _WORKING_BYTES_PER_CELL, _LEAST_SLICE_CELLS)
        rows = min(cells, _MOST_SLICE_CELLS) // len(self._columns) + 1
        return (batch.slice(first, rows) for first in range(0, batch.num_rows, rows))

    def pairs(self, batch: pa.RecordBatch) -> tuple[np.ndarray | None, pa.Array]:
        """Items and their rows, or None for one a row. A row without items has a null."""
        offsets, codes, names = self.items_of_rows(batch)
        lengths = np.diff(offsets)
        empty = np.flatnonzero(lengths == 0)
        rows = np.concatenate([np.repeat(np.arange(len(lengths)), lengths), empty])
        return rows, pa.concat_arrays([names.take(codes), pa.nulls(len(empty), names.type)])

    def baskets(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Where there is no key. A row of nothing but nulls is a blank line, and no basket."""
        baskets = self.items_of_rows(batch)
        blank = np.flatnonzero(np.diff(baskets.offsets) == 0)
        for column in batch.columns if self._is_text else batch.select(self._columns).columns:
            blank = blank[np.asarray(tidy(column.take(blank)).is_null())]
        current_unit().count("rows_skipped", len(blank))
        return baskets._replace(offsets=np.delete(baskets.offsets, blank)).to_batch()

    def _refuse_nested(self, columns: Tables) -> None:
        for field in columns.schema:
            if pa.types.is_nested(field.type):
                raise InputError(
                    f"{self._description}: column '{field.name}' is {field.type}, "
                    "which cannot name an item. Leave it out with --ignore."
                )


class Values(Reader):
    """Each cell is an item, or a list of items."""

    def __init__(self, columns: Tables) -> None:
        super().__init__(columns)
        kinds = {
            _item_type(kind.value_type if is_list(kind) else kind) for kind in columns.schema.types
        }
        self.item_type = kinds.pop()
        if kinds or pa.types.is_nested(self.item_type):
            found = ", ".join(f"'{field.name}' is {field.type}" for field in columns.schema)
            raise InputError(f"{self._description}: items must be of one plain type, but {found}")

    def pairs(self, batch: pa.RecordBatch) -> tuple[np.ndarray | None, pa.Array]:
        first, *others = batch.select(self._columns).columns
        if others or is_list(first.type):
            return super().pairs(batch)
        return None, first.cast(self.item_type)

    def items_of_rows(self, batch: pa.RecordBatch) -> Baskets:
        columns = batch.select(self._columns).columns
        if len(columns) == 1 and is_list(columns[0].type):
            lengths = columns[0].value_lengths().fill_null(0).to_numpy()
            offsets = np.concatenate([[0], np.cumsum(lengths)], dtype=np.int32)
            codes, names = encode(columns[0].flatten().cast(self.item_type))
            return Baskets(offsets, codes.to_numpy(), names).renamed(tidy(names))
        items = [column.flatten() if is_list(column.type) else column for column in columns]
        rows = [
            np.repeat(np.arange(len(column)), column.value_lengths().fill_null(0))
            if is_list(column.type)
            else np.arange(len(column))
            for column in columns
        ]
        all_items = pa.chunked_array([each.cast(self.item_type) for each in items])
        return Baskets.of_pairs(np.concatenate(rows, dtype=np.int32), all_items, batch.num_rows)


class OneHot(Reader):
    """Each column is an item, and its cells say yes or no."""

    def __init__(self, columns: Tables) -> None:
        super().__init__(columns)
        self._refuse_nested(columns)

    def items_of_rows(self, batch: pa.RecordBatch) -> Baskets:
        columns = batch.select(self._columns).columns
        kinds = [column.type for column in columns]
        marks = np.empty((len(columns), batch.num_rows), bool)
        for kind in set(kinds):  # There may be thousands of columns, so they go together.
            numbers = [number for number, each in enumerate(kinds) if each == kind]
            cells = pa.chunked_array([columns[number] for number in numbers])
            marks[numbers] = self._marks(cells, numbers).reshape(len(numbers), batch.num_rows)
        offsets = np.concatenate([[0], np.cumsum(np.count_nonzero(marks, axis=0))], dtype=np.int32)
        codes = np.flatnonzero(marks.T) % len(columns)
        return Baskets(offsets, codes, pa.array(self._columns))

    def _marks(self, cells: pa.ChunkedArray, numbers: list[int]) -> np.ndarray:
        if cells.type == pa.bool_():
            return np.asarray(cells.fill_null(False))
        distinct, places = _distinct_text(cells)
        words = pc.utf8_lower(distinct).fill_null("0")
        true = np.asarray(pc.is_in(words, pa.array(TRUE_WORDS)))
        unknown = ~true & ~np.asarray(pc.is_in(words, pa.array(FALSE_WORDS)))
        if unknown.any():
            at = int(np.argmax(unknown[places]))
            name = self._columns[numbers[at * len(numbers) // len(cells)]]
            cell = distinct[places[at]].as_py()[:60]
            raise InputError(
                f"{self._description}: column '{name}' holds {cell!r}, "
                "but a one-hot cell is 0/1, true/false, yes/no or empty. Name an id column with "
                "--basket, and leave others out with --ignore."
            )
        return np.asarray(true[places])


class Attributes(Reader):
    """Each cell is the item `column=value`."""

    def __init__(self, columns: Tables) -> None:
        super().__init__(columns)
        self._refuse_nested(columns)

    def items_of_rows(self, batch: pa.RecordBatch) -> Baskets:
        codes = np.empty((batch.num_rows, len(self._columns)), np.int32)
        names, known = [], 0
        for number, name in enumerate(self._columns):
            distinct, places = _distinct_text(batch[name])
            codes[:, number] = places + known
            names.append(pc.binary_join_element_wise(name, distinct, "="))
            known += len(distinct)
        offsets = np.arange(batch.num_rows + 1, dtype=np.int32) * len(self._columns)
        all_names = pa.concat_arrays(names)
        return Baskets(offsets, codes.ravel(), all_names).renamed(all_names)


def _distinct_text(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """A column's distinct values as text or null, and each cell's place among them."""
    places, distinct = encode(column.cast(_item_type(column.type)))
    return tidy(distinct).cast(pa.string()), places.to_numpy()


def _item_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _item_type(kind.value_type)
    return pa.string() if kind in (pa.large_string(), pa.null()) else kind
