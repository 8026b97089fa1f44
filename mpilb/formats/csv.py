"""Delimited text with a header, whose cells are all text, and results as CSV.

In a result, a list is a JSON array in one cell, so no item in it can run as a formula.
"""

import csv
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.errors import InputError
from mpilb.formats.files import InputFile
from mpilb.formats.head import (
    DELIMITERS,
    check_separator,
    check_title,
    find_line,
    read_head,
    skipping,
)
from mpilb.formats.lines import cut_ranges, pack, text_bytes
from mpilb.formats.sink import Sink, Writer, append_file
from mpilb.formats.table_file import Extent, TableFile
from mpilb.formats.text import TextFile, TextRange, read_records
from mpilb.memory import MB

_MOST_BATCH_BYTES = 8 * MB


class Dialect(NamedTuple):
    encoding: str | None
    delimiter: str | None
    skip_lines: int | None  # None also refuses what seems to be a title
    header: bool


class CsvFile(TableFile):
    """Only an empty cell is null. A column without a name is named by its number: `column3`."""

    def __init__(self, file: InputFile, dialect: Dialect) -> None:
        self.file = file
        delimiter = dialect.delimiter or DELIMITERS.get(file.suffix, ",")
        text = skipping(TextFile(file, dialect.encoding, delimiter), dialect.skip_lines or 0)
        head = read_head(text)
        if dialect.delimiter is None:
            check_separator(text, head, has_header=True)
        if dialect.skip_lines is None and dialect.header:
            check_title(text, head)
        names = [cell.strip() * dialect.header for cell in head[0].cells] if head else []
        self.schema = pa.schema((name or f"column{n}", "string") for n, name in enumerate(names, 1))
        if head and dialect.header:
            text = text._replace(skip_bytes=head.pop(0).end)
        self.text = text
        self._line_bytes = (head[-1].end - text.skip_bytes) / len(head) if head else 1
        body_bytes = text_bytes(TextRange.whole(text)) - text.skip_bytes
        self.rows = max(round(body_bytes / self._line_bytes), len(head))

    def extents(self, target_rows: int) -> Iterator[Extent]:
        for part in cut_ranges(self.text, int(target_rows * self._line_bytes)):
            yield self.even_extent(part, part.start, part.stop, self.file.size_bytes)

    def read(
        self, place: TextRange, columns: Sequence[str], batch_rows: int, *surveyed: Any
    ) -> Iterator[pa.RecordBatch]:
        blocks = ((block, len(block)) for block in read_records(place, *surveyed))
        for some, size in pack(blocks, min(int(batch_rows * self._line_bytes), _MOST_BATCH_BYTES)):
            if size:
                yield from self._parse(b"".join(some), columns).to_batches()

    def sample(self) -> pa.RecordBatch | None:
        rows = [row.cells for row in read_head(self.text) if len(row.cells) == len(self.schema)]
        return pa.record_batch(list(zip(*rows, strict=True)), self.schema) if rows else None

    def _parse(self, text: bytes, columns: Sequence[str]) -> pa.Table:
        """As one block, since Arrow drops the LF of a quoted CRLF on the edge between two."""
        import pyarrow.csv

        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f" \t{self.text.delimiter}"):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(text) + 1, column_names=self.schema.names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.text.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=len(self.schema) > 1,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    default_column_type=pa.string(),
                    strings_can_be_null=True,
                    null_values=[""],
                    include_columns=columns,
                ),
            )
        except pa.ArrowInvalid:
            if not ragged:
                raise
            raise self._ragged_error(ragged[0]) from None

    def _ragged_error(self, row: Any) -> InputError:
        cause = (
            f"the header has {row.expected_columns} cells, but this row has {row.actual_columns}"
        )
        if number := find_line(self.text, row.text.encode().splitlines()[0]):
            return self.text.error_in_line(number, cause)
        return InputError(f"{self.file.path}: {cause}")


class Csv(Sink):
    """The `listed` columns hold users' names, and are written as lists of one."""

    name = "csv"
    suffixes = (".csv",)

    def __init__(self, listed: Collection[str] = ()) -> None:
        self._listed = listed

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _CsvWriter(path, schema, self._listed)

    def join(self, parts: list[Path], path: Path) -> None:
        with parts[0].open(encoding="utf-8", newline="") as first:
            next(csv.reader(iter(first.readline, "")), None)
            header_bytes = first.tell()
        with path.open("wb") as target:
            for number, part in enumerate(parts):
                append_file(part, target, header_bytes if number else 0)


class _CsvWriter:
    def __init__(self, path: Path, schema: pa.Schema, listed: Collection[str]) -> None:
        import pyarrow.csv

        self._listed = listed
        cells = pa.schema(
            field.with_type(pa.string())
            if _is_spelled_here(field.type) or field.name in listed
            else field
            for field in schema
        )
        self._file = pa.OSFile(str(path), "w")
        options = pyarrow.csv.WriteOptions(batch_size=1 << 14)
        self._writer = pyarrow.csv.CSVWriter(self._file, cells, write_options=options)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        cells = list(map(self._cells, batch.schema.names, batch.columns))
        self._writer.write_batch(pa.record_batch(cells, names=batch.schema.names))

    def close(self) -> None:
        self._writer.close()
        self._file.close()

    def _cells(self, name: str, column: pa.Array) -> pa.Array:
        if name in self._listed:
            return pc.binary_join_element_wise("[", to_json(column), "]", "")
        if isinstance(column, pa.ExtensionArray) and not pa.types.is_nested(column.storage.type):
            return pa.array([None if v is None else str(v) for v in column.to_pylist()], "str")
        return to_json(column) if _is_spelled_here(column.type) else column


def _is_spelled_here(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def to_json(values: pa.Array) -> pa.Array:
    """Each value as JSON text. Null stays null."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_list(values.type) and not values.null_count:
        offsets = pc.subtract(values.offsets, values.offsets[0])
        elements = pa.ListArray.from_arrays(offsets, to_json(values.flatten()).fill_null("null"))
        return pc.binary_join_element_wise("[", pc.binary_join(elements, ","), "]", "")
    if _is_spelled_here(values.type):
        return _each_to_json(values)
    # Items repeat, so Python sees each distinct one only once.
    encoded = values.dictionary_encode()
    return _each_to_json(encoded.dictionary).take(encoded.indices)


def _as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _each_to_json(values: pa.Array) -> pa.Array:
    encode = json.JSONEncoder(ensure_ascii=False, default=_as_text, separators=(",", ":")).encode
    return pa.array([None if each is None else encode(each) for each in values.to_pylist()], "str")
