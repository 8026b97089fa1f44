"""Make one table of several files, whose columns are matched by name and by their folders."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from mpilb.arrays.types import plain_type, promoted, without_views
from mpilb.errors import InputError
from mpilb.formats.files import InputFile
from mpilb.formats.table_file import TableFile

Origin: TypeAlias = str | pa.Scalar
"""Of a column in one file: its name there, or the value that a `key=value` folder gives it."""

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAMES_SHOWN = 30


def match_column(name: str, names: Sequence[str], table: str, hint: str = "") -> str:
    """The column that a user means. Letter case matters only between columns that exist."""
    wanted = name if name in names else _clean(str(name))
    alike = [wanted] if wanted in names else [n for n in names if n.casefold() == wanted.casefold()]
    if len(alike) == 1:
        return alike[0]
    shown = [*map(repr, names[:_MOST_NAMES_SHOWN]), *["..."] * (len(names) > _MOST_NAMES_SHOWN)]
    raise InputError(f"{table} has no column '{name}', only {', '.join(shown)}.{hint}")


def shape(table: TableFile) -> tuple[str, bytes]:
    """Files of the same shape have the same origins, so one can stand for all."""
    return os.path.dirname(table.file.path), table.schema.serialize().to_pybytes()


class Matching:
    """`root` is the folder below which folders give columns. `label` stands in for file names."""

    def __init__(self, tables: Sequence[TableFile], root: str, is_text: bool, label: str | None):
        self._root, self._label = root, label
        types: dict[str, pa.DataType] = {}
        required: Counter[str] = Counter()
        for table in tables:
            for name, field in zip(self._names(table, types), table.schema, strict=True):
                types[name] = _common_type(name, types.get(name), without_views(field.type), table)
                required[name] += not field.nullable
        folders = [self._folder_values(table.file) for table in tables]
        for name in dict.fromkeys(name for values in folders for name in values):
            whole = not is_text and all(_is_integer(values.get(name)) for values in folders)
            types.setdefault(name, pa.int64() if whole else pa.string())
        self.schema = pa.schema(types)
        self.never_null = {name for name, count in required.items() if count == len(tables)}

    def names_in(self, table: TableFile) -> list[str]:
        """The common name of each of a file's columns."""
        return self._names(table, self.schema.names)

    def origins(self, table: TableFile, columns: Sequence[str]) -> list[Origin]:
        folders = self._folder_values(table.file).items()
        origins: dict[str, Origin] = {name: pa.scalar(text, pa.string()) for name, text in folders}
        origins.update(zip(self.names_in(table), table.schema.names, strict=True))
        if missing := [name for name in columns if name not in origins]:
            raise InputError(f"{table.file.path} has no column '{missing[0]}', as other files do")
        return [origins[name] for name in columns]

    def _names(self, table: TableFile, known: Iterable[str]) -> list[str]:
        names = [_clean(name) for name in table.schema.names]
        [(commonest, count)] = Counter(names).most_common(1)
        if count > 1:
            where = self._label or table.file.path
            raise InputError(f"{where} has {count} columns named '{commonest}'")
        own, known = set(names), dict.fromkeys(known)
        others = {name.casefold(): name for name in known if name not in own}
        return [name if name in known else others.pop(name.casefold(), name) for name in names]

    def _folder_values(self, file: InputFile) -> dict[str, str | None]:
        folders = PurePath(file.path.removeprefix(self._root)).parts[:-1]
        pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
        return {key: None if value in ("", _NULL_FOLDER) else value for key, value in pairs}


def conform(
    batch: pa.RecordBatch, origins: Sequence[Origin], schema: pa.Schema, file: InputFile
) -> pa.RecordBatch:
    columns = []
    for field, origin in zip(schema, origins, strict=True):
        column = batch[origin] if isinstance(origin, str) else pa.repeat(origin, len(batch))
        try:
            columns.append(column if column.type == field.type else cast(column, field.type))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{file.path}: column '{field.name}' cannot be {field.type}, "
                f"as it is in other files: {error}"
            ) from None
    return pa.record_batch(columns, schema) if columns else batch.select([])


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_list_view(column.type) or pa.types.is_large_list_view(column.type):
        # Arrow's own cast takes the views for offsets, which is right only if they are in order.
        ends = column.value_lengths().fill_null(0).to_numpy().cumsum()
        offsets = pa.concat_arrays([pa.array([0]), pa.array(ends, pa.int64())])
        column = pa.LargeListArray.from_arrays(offsets, column.flatten(), mask=column.is_null())
    if pa.types.is_dictionary(column.type):
        values = column.dictionary.cast(without_views(column.type.value_type))
        column = pa.DictionaryArray.from_arrays(column.indices, values, safe=False)
    return column.cast(kind)


def _clean(name: str) -> str:
    return name.lstrip("\ufeff").strip()


def _is_integer(text: str | None) -> bool:
    """Only where nothing of the text would be lost, as the zeros of `007` would."""
    return text is None or (text.isdecimal() and len(text) < 19 and str(int(text)) == text)


def _common_type(
    name: str, before: pa.DataType | None, kind: pa.DataType, table: TableFile
) -> pa.DataType:
    try:
        is_same = before is None or before == kind
        return kind if is_same else promoted(plain_type(before), plain_type(kind))
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        raise InputError(
            f"column '{name}' is {kind} in {table.file.path}, but {before} in the files before it"
        ) from None
