"""Families of Arrow types, and the plain type behind an encoded one."""

from collections.abc import Callable, Collection

import pyarrow as pa
from pyarrow import types


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind))


def has_offsets(kind: pa.DataType) -> bool:
    """Text and bytes of any length."""
    return bool(is_text(kind) or types.is_binary(kind) or types.is_large_binary(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(has_offsets(kind) or types.is_fixed_size_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def promoted(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The type that Arrow would give a column of both."""
    schemas = [pa.schema({"column": kind}) for kind in (a, b)]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Without dictionaries and runs, which belong to one batch."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    return _with_children(kind, plain_type)


def plain_schema(schema: pa.Schema, keep: Collection[str] = ()) -> pa.Schema:
    fields = (f if f.name in keep else f.with_type(plain_type(f.type)) for f in schema)
    return pa.schema(fields, schema.metadata)


def coded_type(kind: pa.DataType) -> pa.DataType:
    """As a dictionary whose codes are wide enough for batches to be put together."""
    return pa.dictionary(pa.int32(), plain_type(kind))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Most of Arrow's functions have no kernel for them."""
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.string() if types.is_string_view(kind) else pa.binary()
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    return _with_children(kind, without_views)


def _with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if types.is_map(kind):
        return pa.map_(change(kind.key_type), change(kind.item_type))
    if types.is_struct(kind):
        return pa.struct([field.with_type(change(field.type)) for field in kind])
    if types.is_list(kind) or types.is_list_view(kind):
        return pa.list_(change(kind.value_type))
    if types.is_large_list(kind) or types.is_large_list_view(kind):
        return pa.large_list(change(kind.value_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(change(kind.value_type), kind.list_size)
    return kind
