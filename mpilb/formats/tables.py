"""The source for tables of any format, whose files are matched column by column."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from mpilb.arrays.batches import coalesced, empty
from mpilb.arrays.columns import decode
from mpilb.arrays.types import coded_type, plain_schema, plain_type, promoted, without_views
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow, ArrowFile
from mpilb.formats.csv import CsvFile, Dialect
from mpilb.formats.files import InputFile, Paths, find_files
from mpilb.formats.frames import Spooled, is_frame, to_table
from mpilb.formats.hdf5 import Hdf5, Hdf5File
from mpilb.formats.lines import QuoteSurvey, describe, pack, split_bytes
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
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAMES_SHOWN = 30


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
            table.schema = shapes.setdefault(self._shape(table), table).schema  # pickled once
        self._shapes = list(shapes.values())
        self._root = os.path.commonpath(list({file.origin for file in self.files}))
        self.schema = self._unified_schema()
        self._all_names = self.schema.names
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
            selected._origins(table)
        return selected

    @property
    def repetitive(self) -> set[str]:
        """The columns of text that every file holds as codes into small dictionaries."""
        return set(self.schema.names).intersection(*(table.repetitive for table in self._tables))

    def with_dictionaries(self, columns: Collection[str]) -> Self:
        """A source that gives these `repetitive` columns as they are stored."""
        fields = (f.with_type(coded_type(f.type)) if f.name in columns else f for f in self.schema)
        encoded = self._with_schema(pa.schema(fields))
        encoded._tables = [table.with_dictionaries(columns) for table in self._tables]
        return encoded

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
        extents = (extent for table in self._tables for extent in table.extents(rows))
        return pack(((extent, int(extent.rows * row_bytes)) for extent in extents), target)

    def survey(self) -> Survey | None:
        texts = (table.text for table in self._tables if isinstance(table, CsvFile))
        return QuoteSurvey(self._text_splits) if QuoteSurvey.is_needed(texts) else None

    def read(self, split: list[Extent], *surveyed: Any) -> Iterator[pa.RecordBatch]:
        """Yields at least one batch, so that a table without rows still has its columns."""
        batches = self._batches(split, surveyed)
        if plain_schema(self.schema) == self.schema:  # Not all dictionaries can be put together.
            batches = coalesced(batches, _LEAST_BATCH_BYTES)
        first = next(batches, None)
        yield empty(self.schema) if first is None else first
        del first
        yield from batches

    def _batches(self, split: list[Extent], surveyed: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        batch_rows = min(int(_BATCH_BYTES / self._row_bytes) + 1, _MOST_BATCH_ROWS)
        for _, alike in itertools.groupby(split, lambda extent: self._shape(extent.table)):
            extents = list(alike)
            origins = self._origins(extents[0].table)
            stored = [origin for origin in origins if isinstance(origin, str)]
            for table, place, *_ in extents:
                columns = stored or table.schema.names[:1]
                with reading(table.file):
                    for batch in table.read(place, columns, batch_rows, *surveyed):
                        yield self._conform(batch, origins, table.file)

    def _with_schema(self, schema: pa.Schema) -> Self:
        other = object.__new__(type(self))  # A copy would go through `__getstate__`.
        vars(other).update(vars(self), schema=schema)
        return other

    @staticmethod
    def _shape(table: TableFile) -> tuple[str, bytes]:
        """Files of the same shape give the same columns, so one can be checked for all."""
        return os.path.dirname(table.file.path), table.schema.serialize().to_pybytes()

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
        names = self._names_in(largest, self._all_names)
        return {
            name: decode(_cast(column, without_views(column.type))).nbytes / len(sample)
            for name, column in zip(names, sample.columns, strict=True)
        }

    def _unified_schema(self) -> pa.Schema:
        types: dict[str, pa.DataType] = {}
        required: Counter[str] = Counter()
        for table in self._shapes:
            for name, field in zip(self._names_in(table, types), table.schema, strict=True):
                kind = without_views(field.type)
                required[name] += not field.nullable
                try:
                    types[name] = _common_type(types.get(name, kind), kind)
                except (pa.ArrowTypeError, pa.ArrowInvalid):
                    raise InputError(
                        f"column '{name}' is {kind} in {table.file.path}, "
                        f"but {types[name]} in the files before it"
                    ) from None
        folders = [self._folder_values(table.file) for table in self._shapes]
        for name in dict.fromkeys(name for values in folders for name in values):
            whole = not self.is_text and all(_is_integer(values.get(name)) for values in folders)
            types.setdefault(name, pa.int64() if whole else pa.string())
        return pa.schema((n, kind, required[n] < len(self._shapes)) for n, kind in types.items())

    def _names_in(self, table: TableFile, known: Iterable[str]) -> list[str]:
        """The source's name for each of a file's columns."""
        names = [_clean(name) for name in table.schema.names]
        [(commonest, count)] = Counter(names).most_common(1)
        if count > 1:
            where = self.description if self._spooled else table.file.path
            raise InputError(f"{where} has {count} columns named '{commonest}'")
        own, known = set(names), dict.fromkeys(known)
        others = {name.casefold(): name for name in known if name not in own}
        return [name if name in known else others.pop(name.casefold(), name) for name in names]

    def _origins(self, table: TableFile) -> list[str | pa.Scalar]:
        """For each column, its name in the file, or the value that a folder gives it."""
        folders = self._folder_values(table.file)
        origins: dict[str, str | pa.Scalar] = {
            name: pa.scalar(value, pa.string()) for name, value in folders.items()
        }
        origins.update(zip(self._names_in(table, self._all_names), table.schema.names, strict=True))
        if missing := [name for name in self.schema.names if name not in origins]:
            raise InputError(f"{table.file.path} has no column '{missing[0]}', as other files do")
        return [origins[name] for name in self.schema.names]

    def _folder_values(self, file: InputFile) -> dict[str, str | None]:
        folders = PurePath(file.path.removeprefix(self._root)).parts[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
        return {key: None if value in ("", _NULL_FOLDER) else value for key, value in pairs}

    def _conform(
        self, batch: pa.RecordBatch, origins: list[str | pa.Scalar], file: InputFile
    ) -> pa.RecordBatch:
        columns = []
        for field, origin in zip(self.schema, origins, strict=True):
            column = batch[origin] if isinstance(origin, str) else pa.repeat(origin, len(batch))
            try:
                columns.append(column if column.type == field.type else _cast(column, field.type))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"{file.path}: column '{field.name}' cannot be {field.type}, "
                    f"as it is in other files: {error}"
                ) from None
        return pa.record_batch(columns, self.schema) if columns else batch.select([])


def _open(file: InputFile, dialect: Dialect) -> TableFile:
    with reading(file):
        if typed := TYPED_FORMATS.get(file.suffix):
            return typed(file)
        return CsvFile(file, dialect)


def _clean(name: str) -> str:
    return name.lstrip("\ufeff").strip()


def match_column(name: str, names: Sequence[str], table: str, hint: str = "") -> str:
    """The column that a user means. Letter case matters only between columns that exist."""
    wanted = name if name in names else _clean(str(name))
    alike = [wanted] if wanted in names else [n for n in names if n.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    shown = ", ".join(map(repr, names[:_MOST_NAMES_SHOWN])) + ", ..." * (
        len(names) > _MOST_NAMES_SHOWN
    )
    raise InputError(f"{table} has no column '{name}', only {shown}.{hint}")


def _is_integer(text: str | None) -> bool:
    """Only where nothing of the text would be lost, as the zeros of `007` would."""
    return text is None or (text.isdecimal() and len(text) < 19 and str(int(text)) == text)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list_view(column.type) or pa.types.is_large_list_view(column.type):
        # Arrow's own cast takes the views for offsets, which is right only if they are in order.
        ends = column.value_lengths().fill_null(0).to_numpy().cumsum()
        offsets = pa.concat_arrays([pa.array([0]), pa.array(ends, pa.int64())])
        column = pa.LargeListArray.from_arrays(offsets, column.flatten(), mask=column.is_null())
    if pa.types.is_dictionary(column.type):
        values = column.dictionary.cast(without_views(column.type.value_type))
        column = pa.DictionaryArray.from_arrays(column.indices, values, safe=False)
    return column.cast(kind)


def _common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    return left if left == right else promoted(plain_type(left), plain_type(right))
