"""Tables in HDF5, where a column is a data set and a list column is a group.

The group has `items`, and `offsets` into them. HDF5 has no null, so the group `_nulls` marks them
for the columns that have any. Dates and times are counts of their unit. The attribute
`arrow_schema` keeps the exact types.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from mpilb.arrays.batches import decoded
from mpilb.arrays.numbering import encode
from mpilb.arrays.types import has_offsets, plain_type
from mpilb.errors import InputError
from mpilb.formats.arrow import Arrow, copy_parts
from mpilb.formats.csv import to_json
from mpilb.formats.files import InputFile
from mpilb.formats.sink import Sink, Writer
from mpilb.formats.table_file import Extent, TableFile, require_seekable

_NULLS, _SCHEMA = "_nulls", "arrow_schema"
_CHUNK_ROWS = 1 << 13


class Hdf5(Sink):
    name = "hdf5"
    suffixes = (".h5", ".hdf5", ".hdf")

    def open(self, path: Path, schema: pa.Schema) -> Writer:
        return _Hdf5Writer(path, schema)

    def for_joining(self) -> Sink:
        """HDF5 files cannot be joined without reading them, and their text is slow to read."""
        return Arrow()

    def join(self, parts: list[Path], path: Path) -> None:
        copy_parts(parts, self, path)


class Hdf5File(TableFile):
    def __init__(self, file: InputFile) -> None:
        require_seekable(file)
        self.file = file
        with self._open() as columns:
            self.schema, self.rows = columns.schema, columns.rows

    def extents(self, target_rows: int) -> Iterator[Extent]:
        for first in range(0, self.rows, target_rows):
            end = min(first + target_rows, self.rows)
            yield self.even_extent(range(first, end), first, end, self.rows)

    def read(
        self, place: range, columns: Sequence[str], batch_rows: int, *surveyed: Any
    ) -> Iterator[pa.RecordBatch]:
        with self._open() as stored:
            yield from stored.read(place, columns, batch_rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator["_Columns"]:
        import h5py

        with self.file.open() as stream, h5py.File(stream) as root:
            yield _Columns(root, self.file.path)


class _Columns:
    """The table in an open file. It may also be one data set of records, or one list column."""

    def __init__(self, root: Any, path: str) -> None:
        self._root, self._path = root, path
        _check_self_contained(root, path)
        self._nodes: dict[str, Any] = {}
        self._fields: set[str] = set()
        if _is_list(root):
            self._nodes["items"] = root
        for key in root:
            if key != _NULLS and not (_is_list(root) and key in ("items", "offsets")):
                self._add(key)
        lengths = {
            name: len(node["offsets"]) - 1 if _is_list(node) else len(node)
            for name, node in self._nodes.items()
        }
        if _is_list(root):  # Data sets of other lengths are no part of this table.
            lengths = {name: rows for name, rows in lengths.items() if rows == lengths["items"]}
        if len(set(lengths.values())) > 1:
            raise InputError(f"{path} is not a table: its data sets have the lengths {lengths}")
        self.rows = max([0, *lengths.values()])
        saved = root.attrs.get(_SCHEMA)
        fields = () if saved is None else pa.ipc.read_schema(pa.py_buffer(saved.tobytes()))
        exact = {field.name: field.type for field in fields}
        self.schema = pa.schema(
            (name, exact.get(name) or self._column(name, 0, 0).type) for name in lengths
        )

    def read(self, rows: range, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for first in rows[::batch_rows]:
            end = min(first + batch_rows, rows.stop)
            columns = [self._column(n, first, end).cast(self.schema.field(n).type) for n in names]
            yield pa.record_batch(columns, names=list(names))

    def _add(self, key: str) -> None:
        node = self._root[key]
        if not _is_list(node) and getattr(node, "ndim", 0) != 1:
            raise InputError(
                f"{self._path} is not a table: '{key}' is neither a data set of one dimension "
                "nor a group with 'items' and 'offsets'"
            )
        fields = () if _is_list(node) else node.dtype.names or ()
        self._fields.update(fields)
        self._nodes |= dict.fromkeys(fields or [node.attrs.get("name", key)], node)

    def _column(self, name: str, first: int, end: int) -> pa.Array:
        node = self._nodes[name]
        nulls = self._root.get(f"{_NULLS}{node.name}") if node.name != "/" else None
        mask = None if nulls is None else nulls[first:end]
        if not _is_list(node):
            values = node.fields(name)[first:end] if name in self._fields else node[first:end]
            return self._array(name, values, mask)
        offsets = node["offsets"][first : end + 1]
        in_order = offsets.dtype.kind in "iu" and len(offsets) and offsets[0] >= 0
        if (
            not (in_order and (offsets[1:] >= offsets[:-1]).all())
            or (first == 0 and offsets[0] != 0)
            or offsets[-1] > len(node["items"])
            or node["offsets"][-1] != len(node["items"])
        ):
            raise InputError(
                f"{self._path}: the offsets of '{name}' must be whole numbers that rise from 0 "
                "to the number of items, with one more than there are lists"
            )
        items = self._array(name, node["items"][int(offsets[0]) : int(offsets[-1])], None)
        starts = (offsets - offsets[0]).astype(np.int32)
        return pa.ListArray.from_arrays(
            starts, items, mask=None if mask is None else pa.array(mask)
        )

    def _array(self, name: str, values: np.ndarray, mask: np.ndarray | None) -> pa.Array:
        import h5py

        element = h5py.check_vlen_dtype(values.dtype)
        try:
            if isinstance(element, np.dtype):
                return pa.array(values, pa.list_(pa.from_numpy_dtype(element)), mask=mask)
            if values.dtype.kind in "SO":
                return pa.array(values.astype(object), pa.binary(), mask=mask).cast(pa.string())
            return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False), mask=mask)
        except pa.ArrowException as error:
            raise InputError(f"{self._path}: '{name}' cannot be a column: {error}") from None


def _check_self_contained(root: Any, path: str) -> None:
    """Links, and virtual or external data sets, can name any file, and may read as zeros."""
    import h5py

    def check(name: str, link: Any) -> None:
        is_own = isinstance(link, h5py.HardLink)
        if is_own and isinstance(node := root[name], h5py.Dataset):
            is_own = not node.is_virtual and not node.external
        if not is_own:
            found.append(name)

    found: list[str] = []
    root.visititems_links(check)
    if found:
        raise InputError(
            f"{path}: '{found[0]}' is a link, or a virtual or external data set. "
            "Save a copy that holds its own data."
        )


def _is_list(node: Any) -> bool:
    return hasattr(node, "keys") and all(
        getattr(node.get(key), "ndim", 0) == 1 for key in ("items", "offsets")
    )


class _Hdf5Writer:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        import h5py

        self._file = h5py.File(path, "w", track_order=True, locking=False)
        self._rows = 0
        self._schema = pa.schema((field.name, _kept_type(field.type)) for field in schema)
        saved = np.frombuffer(self._schema.serialize(), np.uint8)
        self._file.attrs[_SCHEMA] = saved
        self._nodes = [self._create(number, field) for number, field in enumerate(self._schema)]

    def write_batch(self, batch: pa.RecordBatch) -> None:
        for node, field, column in zip(self._nodes, self._schema, decoded(batch), strict=True):
            self._mark_nulls(node, column)
            if pa.types.is_list(field.type):
                items = column.flatten()
                if items.null_count:
                    raise InputError(f"HDF5 cannot hold the null in a list of '{field.name}'")
                lengths = column.value_lengths().fill_null(0).to_numpy()
                _append(node["offsets"], len(node["items"]) + np.cumsum(lengths, dtype=np.int64))
                _append(node["items"], _stored(items, field.name))
            else:
                _append(node, _stored(column, field.name))
        self._rows += batch.num_rows

    def close(self) -> None:
        for nulls in self._file.get(_NULLS, {}).values():
            nulls.resize((self._rows,))
        self._file.close()

    def _create(self, number: int, field: pa.Field) -> Any:
        """A name that HDF5 or the layout has a use for is kept in an attribute."""
        usable = "/" not in field.name and field.name not in ("", ".", "offsets", _NULLS)
        key = field.name if usable else f"_column{number}"
        if pa.types.is_list(field.type):
            node = self._file.create_group(key)
            _growing(node, "items", _stored(pa.array([], field.type.value_type), key).dtype)
            _append(_growing(node, "offsets", np.int64), np.zeros(1, np.int64))
        else:
            node = _growing(self._file, key, _stored(pa.array([], field.type), key).dtype)
        if not usable:
            node.attrs["name"] = field.name
        return node

    def _mark_nulls(self, node: Any, column: pa.Array) -> None:
        if column.null_count:
            key = f"{_NULLS}{node.name}"
            nulls = self._file[key] if key in self._file else _growing(self._file, key, np.bool_)
            nulls.resize((self._rows,))
            _append(nulls, column.is_null().to_numpy(zero_copy_only=False))


def _kept_type(kind: pa.DataType) -> pa.DataType:
    """The type that a column has when it is read back. What HDF5 cannot hold is JSON text."""
    types, kind = pa.types, plain_type(kind)
    if (types.is_list(kind) or types.is_large_list(kind)) and not types.is_nested(kind.value_type):
        return pa.list_(_kept_type(kind.value_type))
    return kind if _is_number(kind) or _is_spelled(kind) else pa.string()


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_primitive(kind) and not (types.is_null(kind) or types.is_interval(kind)))


def _is_spelled(kind: pa.DataType) -> bool:
    return bool(has_offsets(kind) or pa.types.is_decimal(kind))


def _stored(column: pa.Array, name: str) -> np.ndarray:
    import h5py

    if pa.types.is_temporal(column.type) and _is_number(column.type):
        column = column.view(f"int{column.type.bit_width}")
    if _is_number(column.type):
        filled = column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
        return np.asarray(filled.to_numpy(zero_copy_only=False))
    text = column.cast(pa.string()) if _is_spelled(column.type) else to_json(column)
    codes, names = encode(text.fill_null(""))
    distinct = np.array(names.cast(pa.binary()).to_pylist(), h5py.string_dtype())
    if b"\0" in b"".join(distinct):
        raise InputError(f"HDF5 cannot hold the NUL character in the text of '{name}'")
    return np.asarray(distinct[codes.to_numpy()])


def _growing(group: Any, key: str, dtype: Any) -> Any:
    return group.create_dataset(key, (0,), dtype, maxshape=(None,), chunks=(_CHUNK_ROWS,))


def _append(data_set: Any, values: np.ndarray) -> None:
    start = len(data_set)
    data_set.resize((start + len(values),))
    data_set[start:] = values
