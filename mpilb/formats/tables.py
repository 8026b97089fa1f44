"""The source for tables of any format, from any number of files."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from mpilb.arrays.batches import coalesced, empty
from mpilb.arrays.columns import decode
from mpilb.arrays.types import coded_type, without_views
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow, ArrowFile
from mpilb.formats.csv import CsvFile, Dialect
from mpilb.formats.files import InputFile, Paths, find_files
from mpilb.formats.frames import Spooled, is_frame, to_table
from mpilb.formats.hdf5 import Hdf5, Hdf5File
from mpilb.formats.lines import QuoteSurvey, describe, pack, split_bytes
from mpilb.formats.matching import Matching, cast, conform, match_column, shape
from mpilb.formats.parquet import Parquet, ParquetFile
from mpilb.formats.source import Source, Survey
from mpilb.formats.table_file import Extent, TableFile, reading
from mpilb.formats.text import TextRange, check_delimiter, check_encoding
from mpilb.memory import MB

TYPED_FORMATS: dict[str, Callable[[InputFile], TableFile]] = {
    **dict.fromkeys(Parquet.suffixes, ParquetFile),
    **dict.fromkeys(Arrow.suffixes, ArrowFile),
    **dict.fromkeys(Hdf5.suffixes, Hdf5File),
}

_LEAST_BATCH_BYTES, _BATCH_BYTES, _MOST_BATCH_ROWS = MB, 8 * MB, 1 << 20


class Tables(Source):
    """Parquet, Arrow, HDF5 or delimited text files, or a pandas, Polars or Arrow table.

    Every batch has the source's `schema`. A split is a list of extents, each of which has a
    `file`, a `start` and a `stop`.
    """

    def __init__(
        self,
        inputs: Paths | Any,
        *,
        encoding: str | None = None,
        delimiter: str | None = None,
        skip_lines: int | None = None,
        header: bool = True,
    ) -> None:
        dialect = Dialect(check_encoding(encoding), check_delimiter(delimiter), skip_lines, header)
        self._dialect = dialect  # for a resumed job to notice that it has changed
        self._spooled = Spooled(to_table(inputs)) if is_frame(inputs) else None
        self.files = [self._spooled.file] if self._spooled else find_files(inputs)
        self.description = "the table" if self._spooled else describe(self.files)
        tables = [_open(file, dialect) for file in self.files]
        self._tables = [table for table in tables if table.schema]
        if not self._tables:
            raise InputError(f"{self.description} is empty: it has no columns")
        self.is_text = all(isinstance(table, CsvFile) for table in self._tables)
        """Whether the cells are text that has no type of its own."""
        shapes: dict[tuple[str, bytes], TableFile] = {}
        for table in self._tables:
            table.schema = shapes.setdefault(shape(table), table).schema  # to be pickled once
        self._shapes = list(shapes.values())
        root = os.path.commonpath(list({file.origin for file in self.files}))
        label = self.description if self._spooled else None
        self._matching = Matching(self._shapes, root, self.is_text, label)
        self.schema = self._matching.schema
        self.never_null = self._matching.never_null
        self._column_bytes = self._measure_columns()

    def __getstate__(self) -> dict[str, Any]:
        """Workers get the files that they need with their splits."""
        return vars(self) | {"_tables": [], "_shapes": [], "files": []}

    def column(self, name: str) -> str:
        if self.schema.get_field_index(str(name)) >= 0:  # A one-hot table has very many.
            return str(name)
        hint = " If its first line is not the header, add --skip-lines N." * self.is_text
        return match_column(name, self.schema.names, self.description, hint)

    def select(self, columns: Iterable[str]) -> Self:
        """A source that reads only these columns, in this order."""
        names = dict.fromkeys(map(self.column, columns))
        selected = self._with_schema(pa.schema(map(self.schema.field, names)))
        for table in self._shapes:
            self._matching.origins(table, selected.schema.names)
        return selected

    @property
    def coded(self) -> set[str]:
        """The columns of text that every file holds as codes into small dictionaries."""
        return set(self.schema.names).intersection(*(table.coded for table in self._tables))

    def keeping_codes(self, columns: Collection[str]) -> Self:
        """A source that does not decode these `coded` columns."""
        fields = (f.with_type(coded_type(f.type)) if f.name in columns else f for f in self.schema)
        other = self._with_schema(pa.schema(fields))
        other._tables = [table.keeping_codes(columns) for table in self._tables]
        return other

    @property
    def rows_estimate(self) -> int:
        return sum(table.rows for table in self._tables)

    @property
    def size_bytes(self) -> int:
        """An estimate of the selected columns' size as Arrow data."""
        return int(self.rows_estimate * self._row_bytes)

    def splits(self, workers: int) -> Iterator[tuple[list[Extent], int]]:
        target, row_bytes = split_bytes(self.size_bytes, workers), self._row_bytes
        rows = int(target / row_bytes) + 1
        extents = [extent for table in self._tables for extent in table.extents(rows)]
        if (shares := workers // max(len(extents), 1)) > 1:
            cuts = (e.table.shares(e, min(shares, e.rows // rows + 1)) for e in extents)
            extents = list(itertools.chain.from_iterable(cuts))
        return pack(((extent, int(extent.rows * row_bytes)) for extent in extents), target)

    def survey(self) -> Survey | None:
        texts = (table.text for table in self._tables if isinstance(table, CsvFile))
        return QuoteSurvey(self._text_splits) if QuoteSurvey.is_needed(texts) else None

    def read(self, split: list[Extent], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        """Yields at least one batch, so that a table without rows still has its columns."""
        batches = coalesced(self._batches(split, surveyed), _LEAST_BATCH_BYTES)
        first = next(batches, None)
        yield empty(self.schema) if first is None else first
        del first
        yield from batches

    def _batches(self, split: list[Extent], surveyed: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        batch_rows = min(int(_BATCH_BYTES / self._row_bytes) + 1, _MOST_BATCH_ROWS)
        for _, alike in itertools.groupby(split, lambda extent: shape(extent.table)):
            extents = list(alike)
            origins = self._matching.origins(extents[0].table, self.schema.names)
            stored = [origin for origin in origins if isinstance(origin, str)]
            for table, place, *_ in extents:
                columns = stored or table.schema.names[:1]
                with reading(table.file):
                    for batch in table.read(place, columns, batch_rows, *surveyed):
                        yield conform(batch, origins, self.schema, table.file)

    def _with_schema(self, schema: pa.Schema) -> Self:
        other = object.__new__(type(self))  # A copy would go through `__getstate__`.
        vars(other).update(vars(self), schema=schema)
        return other

    def _text_splits(self, workers: int) -> Iterator[tuple[list[TextRange], int]]:
        for split, size_bytes in self.splits(workers):
            yield [each.place for each in split if isinstance(each.table, CsvFile)], size_bytes

    @property
    def _row_bytes(self) -> float:
        return max(sum(self._column_bytes.get(name, 8) for name in self.schema.names), 1)

    def _measure_columns(self) -> dict[str, float]:
        largest = max(self._tables, key=lambda table: table.rows)
        with reading(largest.file):
            sample = largest.sample()
        if not sample:
            return {}
        names = self._matching.names_in(largest)
        return {
            name: decode(cast(column, without_views(column.type))).nbytes / len(sample)
            for name, column in zip(names, sample.columns, strict=True)
        }


def _open(file: InputFile, dialect: Dialect) -> TableFile:
    with reading(file):
        if typed := TYPED_FORMATS.get(file.suffix):
            return typed(file)
        return CsvFile(file, dialect)
