"""SQLite, in which any cell may have any type. A column gets the type that holds all of its own."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpilb.errors import InputError
from mpilb.formats.database import Column, Database, quoted
from mpilb.formats.files import find_files

SCHEME = "sqlite://"

_INTEGER, _WIDE_INTEGER, _REAL, _TEXT, _BLOB = (1 << bit for bit in range(5))
_EXAMPLES = {pa.float64(): "0.5", pa.string(): "''", pa.binary(): "x'00'"}
_BATCH_ROWS = 1 << 15
_BUSY_MS = 60_000


class Sqlite(Database):
    def __init__(self, uri: str, table: str | None = None, query: str | None = None) -> None:
        name = uri.removeprefix(SCHEME)
        # Some tools write sqlite:///name for a name in the current folder.
        found = [path for path in (name, name.removeprefix("/")) if os.path.isfile(path)]
        if not found:
            raise InputError(f"the SQLite database {name} does not exist")
        self.path = Path(found[0]).resolve()
        self.files = find_files(self.path)
        self.description = str(self.path)
        super().__init__(table, query)

    def _connect(self) -> Any:
        from adbc_driver_sqlite import dbapi

        connection = dbapi.connect(f"{self.path.as_uri()}?mode=ro")
        with connection.cursor() as cursor:  # The driver would not wait for a writer at all.
            cursor.execute(f"PRAGMA busy_timeout = {_BUSY_MS}").fetchall()
        return connection

    def _find_table(self, cursor: Any, name: str) -> str:
        return quoted(name)

    def _describe(self, cursor: Any, names: list[str], *, is_table: bool) -> None:
        """One pass over the rows, since the driver would guess from the first and then round."""
        held = ", ".join(f"sum(DISTINCT {_storage_class(f't.{quoted(name)}')})" for name in names)
        cursor.execute(f"SELECT count(*), {held} FROM {self._relation} AS t")
        self.rows_estimate, *classes = cursor.fetchall()[0]
        self._columns = {n: _column(n, c or 0) for n, c in zip(names, classes, strict=True)}
        self._row_bytes = 16.0 * len(names)

    def _stream(self, cursor: Any) -> Iterator[pa.RecordBatch]:
        """A row of examples comes first, to settle the driver's guess."""
        examples = ", ".join(_EXAMPLES.get(kind, "0") for _, kind, _ in self._columns.values())
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(_BATCH_ROWS)})
        cursor.execute(f"SELECT {examples} UNION ALL {self._query}")
        for number, batch in enumerate(cursor.fetch_record_batch()):
            batch.validate(full=True)  # SQLite stores whatever bytes it is given as text.
            yield batch if number else batch[1:]


def _storage_class(value: str) -> str:
    integer = (
        f"CASE WHEN {value} BETWEEN -{2**53} AND {2**53} THEN {_INTEGER} ELSE {_WIDE_INTEGER} END"
    )
    return (
        f"CASE typeof({value}) WHEN 'integer' THEN {integer} WHEN 'real' THEN {_REAL} "
        f"WHEN 'text' THEN {_TEXT} WHEN 'blob' THEN {_BLOB} ELSE 0 END"
    )


def _column(name: str, classes: int) -> Column:
    value = f"t.{quoted(name)}"
    if classes & _BLOB:
        return Column(f"CAST({value} AS BLOB)", pa.binary())
    if classes & _TEXT or (classes & _REAL and classes & _WIDE_INTEGER):
        # Unlike a cast, `quote` keeps every digit of a real number.
        text = (
            f"CASE typeof({value}) WHEN 'real' THEN quote({value}) ELSE CAST({value} AS TEXT) END"
        )
        return Column(text, pa.string())
    if classes & _REAL:
        return Column(f"CAST({value} AS REAL)", pa.float64())
    return Column(value, pa.int64() if classes else pa.null())
