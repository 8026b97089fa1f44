"""Results as CSV. A list is a JSON array in one cell, so no item in it can run as a formula."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.formats.sink import Sink, Writer, append_file


class Csv(Sink):
    name = "csv"
    suffixes = (".csv",)

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _CsvWriter(path, schema)

    def join(self, parts: list[Path], path: Path) -> None:
        with parts[0].open(encoding="utf-8", newline="") as first:
            next(csv.reader(iter(first.readline, "")), None)
            header_bytes = first.tell()
        with path.open("wb") as target:
            for number, part in enumerate(parts):
                append_file(part, target, header_bytes if number else 0)


class _CsvWriter:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        import pyarrow.csv

        cells = pa.schema(
            field.with_type(pa.string()) if pa.types.is_nested(field.type) else field
            for field in schema
        )
        self._file = pa.OSFile(str(path), "w")
        options = pyarrow.csv.WriteOptions(batch_size=1 << 14)
        self._writer = pyarrow.csv.CSVWriter(self._file, cells, write_options=options)

    def write_batch(self, batch: pa.RecordBatch) -> None:
        cells = [to_json(each) if pa.types.is_nested(each.type) else each for each in batch.columns]
        self._writer.write_batch(pa.record_batch(cells, names=batch.schema.names))

    def close(self) -> None:
        self._writer.close()
        self._file.close()


def to_json(values: pa.Array) -> pa.Array:
    """Each value as JSON text. Null stays null."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.string())
    if pa.types.is_list(values.type) and not values.null_count:
        offsets = pc.subtract(values.offsets, values.offsets[0])
        elements = pa.ListArray.from_arrays(offsets, to_json(values.flatten()).fill_null("null"))
        return pc.binary_join_element_wise("[", pc.binary_join(elements, ","), "]", "")
    if pa.types.is_nested(values.type):
        return _each_to_json(values)
    # Items repeat, so Python sees each distinct one only once.
    encoded = values.dictionary_encode()
    return _each_to_json(encoded.dictionary).take(encoded.indices)


def _each_to_json(values: pa.Array) -> pa.Array:
    encode = json.JSONEncoder(ensure_ascii=False, default=str, separators=(",", ":")).encode
    return pa.array([None if each is None else encode(each) for each in values.to_pylist()], "str")
