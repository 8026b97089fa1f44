"""Parquet files. Results are compressed with Snappy."""

import base64
import functools
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mpilb.arrays.batches import decoded, within
from mpilb.arrays.columns import compact, decode
from mpilb.arrays.types import coded_type, is_text, plain_schema, plain_type, without_views
from mpilb.formats.files import InputFile
from mpilb.formats.lines import pack
from mpilb.formats.parquet_footer import shift_offsets
from mpilb.formats.sink import Sink, Writer, append_file
from mpilb.formats.table_file import Extent, TableFile, require_seekable
from mpilb.memory import MB

_MAGIC = b"PAR1"
_ROW_GROUP_BYTES = 16 * MB
_WRITE_BATCH_ROWS = 1 << 14
_SAMPLE_ROWS, _LEAST_REPEATS = 2048, 8
_INTEGER_DIGITS = 18
_MOST_SHARES = 4
_LEAST_CODED_ROWS, _MOST_CODE_BYTES, _SAMPLE_GROUPS = 10_000, 3, 16
_ARROW_SCHEMA = b"\x0cARROW:schema"  # as a footer spells this key


class _Place(NamedTuple):
    """Some rows of a run of row groups."""

    groups: list[int]
    rows: range


class ParquetFile(TableFile):
    def __init__(self, file: InputFile) -> None:
        require_seekable(file)
        self.file = file
        with file.open_arrow() as stream:
            reader = pq.ParquetFile(stream)
            self.schema, metadata = reader.schema_arrow.remove_metadata(), reader.metadata
        self.rows = metadata.num_rows
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self._group_rows = [group.num_rows for group in groups]
        if self.rows >= _LEAST_CODED_ROWS:
            sample = (
                groups[:-1][:: len(groups) // _SAMPLE_GROUPS + 1] or groups
            )  # The last is short.
            self.coded = frozenset.intersection(*(_coded_in(each, self.schema) for each in sample))

    def extents(self, target_rows: int) -> Iterator[Extent]:
        groups = ((number, rows) for number, rows in enumerate(self._group_rows) if rows)
        first = 0
        for numbers, rows in pack(groups, target_rows) if self.rows else ():
            yield self.even_extent(_Place(numbers, range(rows)), first, first + rows, self.rows)
            first += rows

    def shares(self, extent: Extent, count: int) -> list[Extent]:
        """A row group can be read only from its start, so each share decodes those before it."""
        count = min(count, _MOST_SHARES, extent.rows)
        spans = itertools.pairwise(extent.rows * number // count for number in range(count + 1))
        return [
            extent._replace(place=extent.place._replace(rows=range(first, end)), rows=end - first)
            for first, end in spans
        ]

    def read(
        self, place: _Place, columns: Sequence[str], batch_rows: int, *surveyed: Any
    ) -> Iterator[pa.RecordBatch]:
        with self.file.open_arrow() as stream:
            reader = pq.ParquetFile(
                stream,
                metadata=_metadata(self.file, self._has_only_views_to_restore()),
                read_dictionary=list(self.kept_coded),
                pre_buffer=False,  # or whole row groups would be read ahead and kept
                buffer_size=MB,
            )
            # A batch cannot span row groups whose lists have dictionaries of their own.
            nested = any(pa.types.is_nested(self.schema.field(name).type) for name in columns)
            runs = [[group] for group in place.groups] if nested else [place.groups]
            batches = itertools.chain.from_iterable(
                reader.iter_batches(batch_rows, run, columns, use_threads=False) for run in runs
            )
            yield from (batch for _, batch in within(batches, place.rows))

    def _has_only_views_to_restore(self) -> bool:
        """Whether the stored Arrow schema asks for views, which are slow to make and to undo,
        and for no other type that Parquet's own schema lacks."""
        types, kinds = pa.types, self.schema.types
        own = types.is_integer, types.is_floating, types.is_decimal128, types.is_date32
        others = (kind for kind in kinds if not any(test(kind) for test in own))
        return set(others) - {pa.bool_(), pa.string()} == {pa.string_view()}


def _coded_in(group: pq.RowGroupMetaData, schema: pa.Schema) -> frozenset[str]:
    """Text that is spelled out takes four bytes a value for its length alone."""
    texts = {f.name for f in schema if is_text(without_views(plain_type(f.type)))}
    columns = map(group.column, range(group.num_columns) if texts else ())
    return frozenset(
        column.path_in_schema
        for column in columns
        if column.path_in_schema in texts
        and column.has_dictionary_page
        and column.total_uncompressed_size < _MOST_CODE_BYTES * group.num_rows
    )


@functools.lru_cache(maxsize=1)
def _metadata(file: InputFile, without_arrow_schema: bool) -> pq.FileMetaData:
    """A large file's footer takes a good part of the time of each of its splits to parse.

    The reader has no option to ignore a stored Arrow schema, so that is hidden under another key.
    """
    with file.open_arrow() as stream:
        footer = _read_footer(stream)
    name = b"\x0cARROW:unused" if without_arrow_schema else _ARROW_SCHEMA
    return _parse_footer(footer.replace(_ARROW_SCHEMA, name))


def _read_footer(stream: BinaryIO) -> bytes:
    stream.seek(-8, os.SEEK_END)
    size = int.from_bytes(stream.read(4), "little")
    stream.seek(-8 - size, os.SEEK_END)
    return stream.read(size)


def _parse_footer(footer: bytes) -> pq.FileMetaData:
    return pq.read_metadata(
        io.BytesIO(_MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC)
    )


class Parquet(Sink):
    name = "parquet"
    suffixes = (".parquet", ".pq")

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _ParquetWriter(path, schema)

    def join(self, parts: list[Path], path: Path) -> None:
        """Copies the row groups as they are, so that the encoding stays parallel."""
        joined = None
        with path.open("wb") as target:
            target.write(_MAGIC)
            for part in parts:
                metadata = _append_row_groups(part, target)
                if joined is None:
                    joined = metadata
                else:
                    joined.append_row_groups(metadata)
            assert joined is not None
            footer = io.BytesIO()
            joined.write_metadata_file(footer)
            target.write(footer.getbuffer()[len(_MAGIC) :])
            target.truncate()


def _append_row_groups(part: Path, target: BinaryIO) -> pq.FileMetaData:
    """Leaves the target at the end of the row groups, and returns their metadata for that place."""
    shift = target.tell() - len(_MAGIC)
    append_file(part, target, len(_MAGIC))
    with part.open("rb") as source:
        footer = _read_footer(source)
    target.seek(-8 - len(footer), os.SEEK_CUR)
    return _parse_footer(shift_offsets(footer, shift))


class _ParquetWriter:
    """Collects small batches into row groups of a useful size.

    Text that comes as codes is written as such, which spares hashing it again.
    """

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._coded = [
            field.name
            for field in schema
            if field.type == coded_type(field.type) and is_text(field.type.value_type)
        ]
        self._path, self._schema = path, plain_schema(schema, self._coded)
        self._writer: pq.ParquetWriter | None = None
        self._batches: list[pa.RecordBatch] = []
        self._size_bytes = 0

    def write_batch(self, batch: pa.RecordBatch) -> None:
        batch = decoded(batch, self._coded)
        for name in self._coded:
            column, field = batch[name], self._schema.field(name)
            if column.type != field.type or column.dictionary.null_count:
                column = decode(column).dictionary_encode()
                batch = batch.set_column(self._schema.get_field_index(name), field, column)
        self._batches.append(batch)
        self._size_bytes += batch.nbytes
        if self._size_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush().close()

    def _flush(self) -> pq.ParquetWriter:
        table = pa.Table.from_batches(self._batches, self._schema)
        for number, field in enumerate(self._schema):
            if pa.types.is_dictionary(field.type):
                table = table.set_column(number, field, compact(table[number].combine_chunks()))
        self._writer = self._writer or _open_writer(self._path, table[:_SAMPLE_ROWS])
        if table.num_rows:
            self._writer.write_table(table)
        self._batches, self._size_bytes = [], 0
        return self._writer


def _open_writer(path: Path, sample: pa.Table) -> pq.ParquetWriter:
    """A dictionary pays only where values repeat. Packed differences of other whole numbers are
    smaller than what Snappy makes of them, and quicker to write and to read."""
    repetitive, whole = [], []
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        if pa.types.is_list(column.type):
            repetitive.append(f"{name}.list.element")
        elif pa.types.is_dictionary(column.type) or _repeats(column):
            repetitive.append(name)
        elif _is_stored_as_integer(column.type):
            whole.append(name)
    writer = pq.ParquetWriter(
        path,
        sample.schema,
        use_dictionary=repetitive,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_batch_size=_WRITE_BATCH_ROWS,
        store_decimal_as_integer=True,
    )
    # A dictionary is only how the values have come here, so readers are not to restore it.
    stored = base64.b64encode(plain_schema(sample.schema).serialize())
    writer.add_key_value_metadata({"ARROW:schema": stored})
    return writer


def _repeats(column: pa.ChunkedArray) -> bool:
    try:
        return len(column.unique()) <= len(column) // _LEAST_REPEATS
    except pa.ArrowNotImplementedError:
        return False


def _is_stored_as_integer(kind: pa.DataType) -> bool:
    types = pa.types
    is_short_decimal = types.is_decimal(kind) and kind.precision <= _INTEGER_DIGITS
    tests = types.is_signed_integer, types.is_date, types.is_timestamp
    return is_short_decimal or any(test(kind) for test in tests)
