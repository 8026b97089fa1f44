"""Turn an input into a stream of baskets, by the layout that was asked for and never by a guess."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import pyarrow as pa

from mpilb.api import Job, Stream, Tables
from mpilb.api.options import check_whole, listed
from mpilb.arrays.types import is_list
from mpilb.errors import InputError
from mpilb.formats.files import find_files
from mpilb.formats.frames import is_frame
from mpilb.formats.tables import TYPED_FORMATS
from mpilb.jobs.pfp import cells, keyed
from mpilb.jobs.pfp.conditions import Condition, keep_rows
from mpilb.jobs.pfp.query import Names
from mpilb.jobs.pfp.text import BasketLines

LayoutName = Literal["baskets", "long", "one-hot", "table"]


class Layout(TypedDict, total=False):
    """See docs/mining.md. None means the default."""

    layout: LayoutName | None
    basket: Names
    item: Names
    ignore: Names
    where: str | Sequence[str] | None
    header: bool | None
    skip_lines: int | None
    delimiter: str | None
    encoding: str | None


class Input(NamedTuple):
    baskets: Stream
    description: str
    item_type: pa.DataType


def read_baskets(job: Job, inputs: Any, options: Layout) -> Input:
    name = _layout_name(options)
    if (skip_lines := options.get("skip_lines")) is not None:
        check_whole(skip_lines, "--skip-lines", least=0)
    inputs = _paths_or_table(inputs)
    if name == "baskets" and not is_frame(inputs):
        files = find_files(inputs)
        if not any(file.suffix in TYPED_FORMATS for file in files):
            if used := [each for each in ("item", "where") if listed(options.get(each))]:
                raise InputError(f"--{used[0]} needs a table: add --basket COL, or --layout")
            source = BasketLines(files, options)
            return Input(job.read(source), source.description, pa.string())
    tables = Tables(
        inputs,
        encoding=options.get("encoding"),
        delimiter=options.get("delimiter"),
        skip_lines=skip_lines,
        header=options.get("header") is not False,
    )
    return _read_table(job, tables, name, options)


def _layout_name(options: Layout) -> LayoutName:
    has_key, has_item = (bool(listed(options.get(each))) for each in ("basket", "item"))
    name = options.get("layout") or ("long" if has_key else "baskets")
    if name not in get_args(LayoutName):
        raise InputError(f"--layout must be one of {', '.join(get_args(LayoutName))}, not {name!r}")
    if name == "long" and not (has_key and has_item):
        raise InputError(
            "a long table needs both --basket COL and --item COL. "
            "For a table with a column for each item, add --layout one-hot."
        )
    if name == "baskets" and has_key:
        raise InputError("--layout baskets has one basket a row, so it takes no --basket")
    wide = name in ("one-hot", "table")
    if wide and has_item:
        raise InputError(f"--layout {name} takes its items from all columns, so it takes no --item")
    if not wide and listed(options.get("ignore")):
        raise InputError("--ignore is for --layout one-hot and --layout table")
    return name


def _paths_or_table(inputs: Any) -> Any:
    """Lists of items, and a lone column of such lists, become a table."""
    if isinstance(inputs, str | os.PathLike):
        return inputs
    is_column = (
        isinstance(inputs, pa.Array | pa.ChunkedArray) or len(getattr(inputs, "shape", ())) == 1
    )
    if is_frame(inputs) and not is_column:
        return inputs
    if not isinstance(inputs, Iterable) or isinstance(inputs, dict | bytes):
        raise InputError(
            f"the input must be paths, a table or a list of lists, not {type(inputs).__name__}"
        )
    try:
        if is_column and (is_frame(inputs) or isinstance(inputs, pa.Array)):
            return pa.table({"items": inputs})
        rows = list(inputs)
        if all(isinstance(row, str | os.PathLike) for row in rows):
            return rows
        if any(isinstance(row, str | bytes | dict) for row in rows):
            raise TypeError("each has to be a list of items")
        lists = [row if row is None or isinstance(row, list) else list(row) for row in rows]
        return pa.table({"items": pa.array(lists, from_pandas=True)})
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(f"the baskets must be lists of items of one type: {error}") from None


def _read_table(job: Job, tables: Tables, name: LayoutName, options: Layout) -> Input:
    keys, items, ignored = (
        list(dict.fromkeys(map(tables.column, listed(options.get(each)))))
        for each in ("basket", "item", "ignore")
    )
    conditions = [Condition.parse(text, tables) for text in listed(options.get("where"))]
    if name in ("one-hot", "table"):
        items = [column for column in tables.schema.names if column not in keys + ignored]
    items = items or [_only_list_column(tables, name)]
    if both := set(keys) & set(items):
        raise InputError(f"column '{both.pop()}' cannot be both --basket and --item")
    reader = cells.reader_for(name, tables.select(items))
    source = tables.select([*keys, *items, *(condition.column for condition in conditions)])
    rows = job.read(source)
    if conditions:
        rows = rows.map(partial(keep_rows, conditions))
    rows = rows.map(reader.in_slices)
    if not keys:
        return Input(rows.map(reader.baskets), tables.description, reader.item_type)
    keyed.check_keys(source.select(keys))
    pairs = rows.map(partial(keyed.to_pairs, keys, reader)).shuffle(keyed.key_names(keys))
    baskets = pairs.process(partial(keyed.gather_baskets, keys, tables.description))
    return Input(baskets, tables.description, reader.item_type)


def _only_list_column(tables: Tables, name: LayoutName) -> str:
    if name != "baskets":
        raise InputError(f"{tables.description} has no column left for items")
    lists = [field.name for field in tables.schema if is_list(field.type)]
    if len(lists) > 1:
        raise InputError(
            f"{tables.description} has the list columns {lists}. Pick one with --item."
        )
    if not lists:
        raise InputError(
            f"{tables.description} has no column of lists. For one row for each item of a basket, "
            "add --basket COL and --item COL; for a column for each item, --layout one-hot; "
            f"for attributes, --layout table. Its columns are {tables.schema.names[:30]}."
        )
    return str(lists[0])
