"""Open a side of a join, whatever it is, and read one that is made of files."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from mpilb.api import Source, current_unit
from mpilb.arrays.batches import decoded
from mpilb.arrays.types import plain_schema
from mpilb.errors import InputError
from mpilb.formats import postgres, sqlite
from mpilb.formats.files import StrPath
from mpilb.formats.matching import match_column
from mpilb.formats.source import Survey
from mpilb.formats.tables import Tables
from mpilb.operators.key_types import KeyColumn
from mpilb.operators.keys import partition_by_key

_EXAMPLES = 3
_SECRET = re.compile(r"password=|:[^/]*@")


class Described(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> pa.Schema: ...


class Side(Described, Protocol):
    @property
    def is_text(self) -> bool: ...

    @property
    def rows_estimate(self) -> int: ...

    @property
    def size_bytes(self) -> int: ...

    def select(self, columns: Iterable[str]) -> "Side": ...


class TextOptions(NamedTuple):
    delimiter: str | None
    encoding: str | None
    skip_lines: int | None

    def or_else(self, other: "TextOptions") -> "TextOptions":
        return other._replace(**{n: v for n, v in self._asdict().items() if v is not None})


def open_side(
    place: Any,
    table: str | None,
    query: str | None,
    tls_ca: StrPath | None,
    text: TextOptions,
) -> Side:
    from mpilb.jobs.buddy_join.remote import SCHEMES, Site

    uri = place if isinstance(place, str) else ""
    if uri.startswith(postgres.SCHEMES):
        return postgres.Postgres(uri, table, query)
    if uri.startswith(sqlite.SCHEME):
        return sqlite.Sqlite(uri, table, query)
    if table is not None or query is not None:
        raise InputError("a table or a query can be named only for postgresql:// or sqlite://")
    if uri.startswith(SCHEMES):
        return Site(uri, tls_ca)
    if "://" in uri:  # The rest of it may hold a password.
        scheme = uri.partition("://")[0]
        raise InputError(
            f"a side cannot be {scheme}://, only postgresql://, sqlite:// or flight://"
        )
    for name in place if isinstance(place, list | tuple) else [uri]:
        if _SECRET.search(str(name)) and not os.path.exists(name):
            raise InputError(
                "a side that is a database has to be one URI, such as postgresql://..."
            )
    return Tables(place, **text._asdict())


def find_column(table: Described, name: str) -> str:
    if isinstance(table, Tables):
        return table.column(name)
    return match_column(name, table.schema.names, table.description)


def report_keys(side: int, batch: pa.RecordBatch, keys: Sequence[KeyColumn]) -> None:
    """Send the launcher a few keys to show, should nothing match."""
    columns = [batch[key.name][:_EXAMPLES] for key in keys]
    rows = zip(*([_shown(value) for value in column] for column in columns), strict=True)
    current_unit().report((side, ["/".join(row) for row in rows]))


def _shown(value: pa.Scalar) -> str:
    try:
        text = value.cast(pa.string()).as_py()
    except pa.ArrowException:
        text = str(value)
    return "null" if text is None else repr(text[:40])


def to_buckets(
    keys: Sequence[KeyColumn], count: int, batch: pa.RecordBatch
) -> Iterator[list[pa.RecordBatch]]:
    yield partition_by_key(batch, keys, count)


class SideSource(Source):
    """Decodes all but the `coded` columns, since a dictionary is copied with every slice."""

    def __init__(
        self, tables: Side, side: int, keys: Sequence[KeyColumn], coded: Collection[str] = ()
    ) -> None:
        assert isinstance(tables, Tables)
        self._tables, self._side, self._keys = tables.keeping_codes(coded), side, keys
        self._coded, self.schema = coded, plain_schema(self._tables.schema, coded)

    @property
    def files(self) -> Any:  # type: ignore[override]
        return self._tables.files

    def splits(self, workers: int) -> Iterable[tuple[Any, int]]:
        return self._tables.splits(workers)

    def survey(self) -> Survey | None:
        return self._tables.survey()

    def read(self, split: Any, *surveyed: Any) -> Iterator[pa.RecordBatch]:
        for number, batch in enumerate(filter(len, self._tables.read(split, *surveyed))):
            batch = decoded(batch, self._coded)
            if not number:
                report_keys(self._side, batch, self._keys)
            yield batch
